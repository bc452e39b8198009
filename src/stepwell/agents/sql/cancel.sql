-- How a run is cancelled, with the approvals and child runs that its calls wait for.

-- The top-level run, which a user began: p_run itself, or a sub-agent run's highest ancestor.
create or replace function top_run(p_run text) returns runs
language plpgsql stable
as $$
declare
    run runs;
begin
    loop
        select * into run from runs where id = p_run;
        exit when run.parent_run is null;
        p_run := run.parent_run;
    end loop;
    return run;
end
$$;

-- The unfinished runs of a conversation, and of its sub-agents at any depth.
create or replace function family_of(p_conversation text, out family text[])
language plpgsql stable
as $$
declare
    level text[];
begin
    level := array(select id from runs where conversation_id = p_conversation and finished_at is null);
    while level <> '{}' loop
        family := family || level;
        level := array(select id from runs where parent_run = any(level) and finished_at is null);
    end loop;
end
$$;

-- Locks a top-level conversation, then its sub-agents' conversations, then all their unfinished
-- runs. A batch of steps takes its locks in the same order as it commits, and locks signals only
-- afterwards.
create or replace function lock_family(p_conversation text) returns void
language plpgsql
as $$
declare
    family text[];
begin
    perform from conversations where id = p_conversation for no key update;
    family := family_of(p_conversation);
    perform from conversations
    where id = any(array(select conversation_id from runs where id = any(family)))
    order by id
    for no key update;
    perform from runs where id = any(family) order by id collate "C" for no key update;
end
$$;

-- Cancels a run, or the run that it gave way to, and its children. The caller has called
-- lock_family. Returns the jobs that these runs awaited, for the caller to cancel afterwards:
-- locking jobs here, after the conversation, would break the lock order. The jobs' outcomes are
-- refused in any case.
create or replace function stop_run(
    p_run text, p_detail text, p_notify boolean, out was text, out job_ids bigint[]
)
language plpgsql
as $$
declare
    run runs;
    awaited bigint;
begin
    loop
        -- FOR UPDATE meets advance_runs_fence. A step whose writes have committed keeps its result.
        select * into run from runs where id = p_run for update;
        continue when (finish_recorded(run.awaiting, p_notify)).completed is not null;
        exit when run.continued_by is null;
        p_run := run.continued_by;
    end loop;
    was := run.state;

    if was = 'queued' then
        update runs
        set state = 'cancelled', reason = 'cancelled', detail = p_detail,
            prompt = null, root_job = null, finished_at = clock_timestamp()
        where id = p_run;
    elsif was = 'running' then
        job_ids := run.awaiting;
        foreach awaited in array run.awaiting loop
            if awaited = any(run.waiters) then
                job_ids := job_ids || stop_call(p_run, awaited, p_notify);
            end if;
        end loop;
        perform insert_jobs((end_run(p_run, jsonb_build_object(
            'state', 'cancelled', 'reason', 'cancelled', 'detail', p_detail
        ), p_notify)).root_jobs, p_notify);
    end if;
end
$$;

-- Withdraws a tool call's approval and child run. Returns the jobs to cancel, as stop_run does.
create or replace function stop_call(p_run text, p_job bigint, p_notify boolean) returns bigint[]
language plpgsql
as $$
declare
    child text;
    job_ids bigint[] := '{}';
begin
    perform supersede_approvals((top_run(p_run)).conversation_id, p_job, p_notify);
    for child in select id from runs where parent_run = p_run and parent_job = p_job loop
        job_ids := job_ids || (stop_run(child, 'its parent was cancelled', p_notify)).job_ids;
        -- The call will have no result to carry the child's usage, so the usage is added here.
        -- Removing the job from `waiters` ensures that it is added only once.
        update runs
        set usage = add_usage(usage, (select usage from runs where id = child)),
            waiters = array_remove(waiters, p_job)
        where id = p_run and p_job = any(waiters) and p_job = any(awaiting);
    end loop;
    return job_ids;
end
$$;

create or replace function cancel_run(
    p_run text, p_detail text, p_notify boolean, out was text, out job_ids bigint[]
)
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    conversation text := (top_run(p_run)).conversation_id;
begin
    if conversation is not null then
        perform lock_family(conversation);
        select * into was, job_ids from stop_run(p_run, p_detail, p_notify);
    end if;
end
$$;

create or replace function abandon_call(p_run text, p_job bigint, p_notify boolean) returns bigint[]
language plpgsql
set lock_timeout = '50ms'
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
begin
    perform lock_family((top_run(p_run)).conversation_id);
    return stop_call(p_run, p_job, p_notify);
end
$$;
