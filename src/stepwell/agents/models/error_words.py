"""The codes and phrases by which providers name the cause of an error."""

import re


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


# These are matched against each whole code.
RATE_LIMIT = _any_of(
    r"rate_?limit(ed|_exceeded|_error|_reached_error)?",
    r"slow_down|too_?many_?requests|resource_exhausted|throttlingexception",
)
QUOTA = _any_of(
    r"insufficient_(quota|balance)|credit_balance_exhausted|billing_(error|hard_limit_reached)",
    r"\w*(spend|usage)_limit_(exceeded|reached)|exceeded_current_quota_error",
    r"servicequotaexceededexception",
    r"1113|13(0[89]|1[013-9]|2[01])",  # Z.ai's balance and plan limits.
)
PASSING = _any_of(r"tool_use_failed|modelstreamerrorexception|mpagreementbeingcreated")

# These are searched for in each code, for errors that come under status 200 with no status.
CALLER_AT_FAULT = _any_of(
    r"invalid|validation|bad_?request|auth|permission|denied|not_?found|unsupported|too_large",
    r"content_filter|policy|image|residency|precondition",
)
ABOUT_A_FILE = _any_of(r"image|file|too_large")

# These are searched for in the codes and the message together.
OVERFLOW = _any_of(
    r"context_length_exceeded|exceed_context_size_error|model_context_window_exceeded",
    r"exceeds? (the )?(available )?context (window|limit|size)|context window exceeds limit",
    r"max(imum)? (context|prompt|model) length|(prompt|input) is too long",
    r"reduce the length of the messages|input tokens exceed|prompt exceeds max length",
    r"input token count.{0,80}exceeds the maximum|maximum number of tokens allowed",
    r"longer than the model.s context length|loaded with context length of only",
    r"exceeded model token limit|range of input length should be|tokens \+ .max_new_tokens. must",
)
# Not "exceeded your current quota", which Gemini also says of a limit per minute.
NO_CREDIT = _any_of(
    r"credit balance is too low|reached your specified .{0,20}usage limits|insufficient balance",
    r"used all available credits|enable billing|free-models-per-day",
    r"too many (tokens|requests) per day",
)
WRONG_KEY = _any_of(r"api_key_invalid|api key (not valid|expired)|(incorrect|invalid) api key")
WRONG_MODEL = _any_of(
    r"invalid_model|not a valid model id|model not (exist|found)|model identifier is invalid",
    r"invalid model name|unknown model",
)
WRONG_SETTING = _any_of(
    r"unsupported_(parameter|value)|unknown_parameter|location is not supported",
    r"\b(temperature|top_[pk]|max_(completion_|output_)?tokens|budget_tokens|thinking\.type)\b",
    r"\b((reasoning_)?effort|tool_choice|stream_options|response_format|output_config)\b",
    r"\btools[.\[]\d|\binvalid schema\b|anthropic-(beta|version)",
)
# The provider no longer accepts something that it gave in an earlier reply.
STALE_BLOCKS = _any_of(
    r"bound to a different conversation|invalid_encrypted_content|item with id .rs_\w+. not found",
    r"(invalid|corrupted) .?(thought )?signature|invalid .data. in .redacted_thinking",
    r"thinking. blocks .{0,60}cannot be modified",
    r"without its required (following|.reasoning.) item",
    r"container not found|container (has |is )?expired|container_id is required",
    r"srvtoolu_\w+.? was found without a corresponding|corresponding .server_tool_use. block",
)
TRY_AGAIN = re.compile(r"(?:try again|retry) (?:in|after) (\d{1,6}(?:\.\d+)?) ?(ms|s)", re.I)
