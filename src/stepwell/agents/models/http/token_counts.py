"""Reads the token counts of OpenAI's two formats, under any of the names that servers use."""

from stepwell.agents.models.reply import Usage
from stepwell.agents.models.wire import Json, as_count, as_dict


def read_usage(counts: Json) -> Usage | None:
    prompt = as_count(counts.get("prompt_tokens") or counts.get("input_tokens"))
    completion = as_count(counts.get("completion_tokens") or counts.get("output_tokens"))
    if not (prompt or completion):
        return None
    cache = as_dict(counts.get("prompt_tokens_details") or counts.get("input_tokens_details"))
    output = as_dict(counts.get("completion_tokens_details") or counts.get("output_tokens_details"))
    written = as_count(
        cache.get("cache_write_tokens")
        or cache.get("cache_creation_tokens")
        or counts.get("cache_creation_input_tokens")
    )
    by_lifetime = as_dict(
        cache.get("cache_write_tokens_details")
        or cache.get("cache_creation_token_details")
        or counts.get("cache_creation")
    )
    long_lived = as_count(
        by_lifetime.get("ttl_12h_tokens") or by_lifetime.get("ephemeral_1h_input_tokens")
    )
    return Usage(
        prompt,
        completion,
        cache_read_tokens=as_count(
            cache.get("cached_tokens")
            or counts.get("prompt_cache_hit_tokens")
            or counts.get("num_cached_tokens")
        ),
        cache_write_tokens=max(written, long_lived),
        cache_write_1h_tokens=long_lived,
        reasoning_tokens=as_count(output.get("reasoning_tokens")),
        unlisted_tokens=max(0, as_count(counts.get("total_tokens")) - prompt - completion),
    )
