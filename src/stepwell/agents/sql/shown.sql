-- The guard of a change that applies only to the runs that an operator was shown.

-- Locks a conversation as a cancel does, and tells whether p_run is still its last run. It is also
-- true if the conversation is gone, or if p_own_run exists, which the same request made earlier.
create or replace function is_last_run(p_conversation text, p_run text, p_own_run text)
returns boolean
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
begin
    perform lock_conversation(p_conversation);
    return exists (select from runs where id = p_own_run) or coalesce(
        (select id = p_run from runs where conversation_id = p_conversation order by number desc limit 1),
        true
    );
end
$$;

-- Cancels or deletes a conversation, if p_run is still its last run.
create or replace function end_shown_conversation(
    p_id text, p_run text, p_delete boolean, p_notify boolean,
    out as_shown boolean, out cancelled integer, out job_ids bigint[]
)
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
begin
    if p_delete then
        perform lock_for_erasure(p_id);
    end if;
    as_shown := is_last_run(p_id, p_run, null);
    if as_shown and p_delete then
        select * into cancelled, job_ids from delete_conversation(p_id, p_notify);
    elsif as_shown then
        select * into cancelled, job_ids from cancel_conversation(p_id, '', p_notify);
    end if;
end
$$;
