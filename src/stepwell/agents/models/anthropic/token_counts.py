"""Reads the `usage` of a reply."""

from dataclasses import replace

from stepwell.agents.models.reply import UNREPORTED, Usage
from stepwell.agents.models.wire import Json, as_count, as_dict, as_dicts, as_text


def read_usage(counts: Json, *, caches_an_hour: bool) -> Usage:
    # The server bills its own summary of the transcript, but leaves that out of the totals.
    summaries = [i for i in as_dicts(counts.get("iterations")) if i.get("type") == "compaction"]
    usage = sum((_tokens(each, caches_an_hour) for each in [counts, *summaries]), Usage())
    if not usage.total_tokens:
        return UNREPORTED
    tier = "fast" if counts.get("speed") == "fast" else as_text(counts.get("service_tier"))
    searches = as_count(as_dict(counts.get("server_tool_use")).get("web_search_requests"))
    return replace(usage, web_searches=searches, tier=tier or None)


def _tokens(counts: Json, caches_an_hour: bool) -> Usage:
    read = as_count(counts.get("cache_read_input_tokens"))
    written = as_count(counts.get("cache_creation_input_tokens"))
    by_lifetime = as_dict(counts.get("cache_creation"))
    for_an_hour = as_count(by_lifetime.get("ephemeral_1h_input_tokens"))
    if caches_an_hour:
        # Some servers give no breakdown, and a stream does not bring it up to date.
        for_an_hour = written - as_count(by_lifetime.get("ephemeral_5m_input_tokens"))
    details = as_dict(counts.get("output_tokens_details"))
    return Usage(
        as_count(counts.get("input_tokens")) + read + written,
        as_count(counts.get("output_tokens")),
        cache_read_tokens=read,
        cache_write_tokens=written,
        reasoning_tokens=as_count(details.get("thinking_tokens")),
        cache_write_1h_tokens=max(0, min(for_an_hour, written)),
    )
