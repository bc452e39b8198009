"""What each provider's finish reasons mean."""

from enum import Enum, auto
from functools import lru_cache


class Stop(Enum):
    ENDED = auto()
    FOR_CALLS = auto()
    OUT_OF_TOKENS = auto()
    FILTERED = auto()
    BROKEN_CALL = auto()
    """The server dropped a tool call that it could not read."""
    UNFINISHED = auto()
    """The server gave up, or has not ended yet."""
    UNKNOWN = auto()


_REASONS = {
    Stop.ENDED: """
        stop end_turn completed complete done end finish finished normal success
        stop_sequence stop_word eos eos_token end_of_text endoftext null none
    """,
    Stop.FOR_CALLS: "tool_calls tool_call tool_use function_call function_calls pause_turn",
    Stop.OUT_OF_TOKENS: """
        length model_length max_tokens max_output_tokens token_limit incomplete
        model_context_window_exceeded
    """,
    Stop.FILTERED: """
        content_filter content_filtered refusal sensitive guardrail_intervened error_toxic
        safety recitation blocklist prohibited_content spii image_safety
    """,
    Stop.BROKEN_CALL: """
        malformed_function_call function_call_filter unexpected_tool_call malformed_tool_use
    """,
    Stop.UNFINISHED: """
        error failed abort aborted cancelled timeout server_timeout network_error
        insufficient_system_resource schema_enforcement_failed
        queued in_progress compaction
    """,
}
_BY_REASON = {reason: stop for stop, reasons in _REASONS.items() for reason in reasons.split()}


@lru_cache(maxsize=64)
def stop_of(finish: str | None) -> Stop:
    if not finish:  # Some servers, and most custom models, give no reason.
        return Stop.ENDED
    # Gemini adds its own reason after a colon, as in "content_filter: SAFETY".
    return _BY_REASON.get(finish.partition(":")[0].strip().lower(), Stop.UNKNOWN)
