-- The index that claims scan.

create index live_jobs_ready on live_jobs (queue, partition, priority, run_at, id)
    where token is null and waiting_for = 0 and rescues < 2;

-- Who is claiming, and the workers that it knows, by name or by the start of a name.
-- Migration 27 renames it to claimant.
create type taker as (node bigint, token bigint, workers text[], prefixes text[]);
