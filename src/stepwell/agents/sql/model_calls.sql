-- A run's model calls that leave no reply in its transcript: those of `ctx.complete`, summaries, and
-- turns that were paid for but failed. A fork copies none, so each call has one row.

-- Stores each call once, and none for a run that was deleted. A call adds to the run's usage, even if
-- the run has ended, only as its row is inserted, so a node that is in doubt may send it again.
-- It gives its times as seconds before now, so that only the database's clock counts.
create or replace function insert_model_calls(p_run text, p_calls jsonb) returns void
language plpgsql
as $$
declare
    moment timestamptz := clock_timestamp();
    used bigint[];
begin
    for used in
        insert into model_calls (
            run_id, attempt_id, number, position, failed, started_at, finished_at, step, model,
            usage, dollars
        )
        select run.id, attempt_id, number, position, failed,
               moment - make_interval(secs => started_ago),
               moment - make_interval(secs => finished_ago), step, model, usage, dollars
        from (select id from runs where id = p_run for no key update) run,
             jsonb_to_recordset(p_calls) as call (
                 attempt_id uuid, number integer, position integer, failed boolean,
                 started_ago double precision, finished_ago double precision, step text, model text,
                 usage bigint[], dollars numeric
             )
        on conflict do nothing
        returning usage
    loop
        perform count_usage(p_run, used);
    end loop;
end
$$;

-- Stores the calls and their entries in the ledger. It has a lock timeout because a sender's open
-- transaction may hold the run's lock.
create or replace function store_model_calls(p_run text, p_calls jsonb, p_entries jsonb) returns void
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
set lock_timeout = '250ms'
as $$
begin
    perform insert_model_calls(p_run, p_calls);
    perform enter_calls(p_entries);
end
$$;
