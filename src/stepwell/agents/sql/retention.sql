-- Pruning conversations. They are scanned in order of id, since an index on the time of the last
-- run would cost every run a write.

-- A sub-agent's conversation is never idle, since it goes with its parent's.
create or replace function is_idle(p_conversation text, p_since timestamptz) returns boolean
language sql stable
return not exists (
    select from runs
    where conversation_id = p_conversation
      and (finished_at is null or finished_at > p_since or parent_run is not null)
);

-- Whether a job has yet to read the output of one of the runs: its own job, or one that waited for it.
create or replace function has_unread_output(p_runs text[]) returns boolean
language sql volatile
return subjects_needed(p_runs)
    or exists (select from live_jobs where subject = any(p_runs) and on_cancel is not null);

-- Looks at the p_limit conversations after p_after, and deletes p_agent's conversations whose runs
-- all ended at least p_keep seconds ago. `reached` is null once nothing is left to do.
create or replace function prune_conversations(
    p_agent text, p_keep double precision, p_after text, p_limit integer,
    out pruned integer, out reached text
)
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    since timestamptz := now() - make_interval(secs => p_keep);
    seen text[] := array(select id from conversations where id > p_after order by id limit p_limit);
    idle text[];
begin
    idle := array(
        select id from conversations
        where id = any(seen) and agent = p_agent and created_at <= since and is_idle(id, since)
        order by id
        for update skip locked
    );
    -- Check again in a snapshot that is newer than the locks: a message may have come in between.
    -- A conversation with a locked job, or with a job that still needs it, is left for the next pass.
    idle := array(
        select id from unnest(idle) id, runs_of(with_sub_agents(array[id])) run_ids
        where is_idle(id, since) and try_lock_subjects(run_ids)
          and not has_live_end_step(run_ids) and not has_unread_output(run_ids)
    );

    perform erase_conversations(idle, false);
    pruned := cardinality(idle);
    reached := seen[p_limit];
end
$$;
