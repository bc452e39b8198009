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

-- The runs p_runs, and the unfinished runs of their sub-agents at any depth.
create or replace function with_descendants(p_runs text[], out family text[])
language plpgsql stable
as $$
begin
    while p_runs <> '{}' loop
        family := family || p_runs;
        p_runs := array(select id from runs where parent_run = any(p_runs) and finished_at is null);
    end loop;
end
$$;

-- Locks the runs' conversations, and then the runs. A batch of steps takes its locks in the same
-- order as it commits, and locks signals only afterwards.
--
-- The caller has locked the top-level conversation. That lock orders all who change several runs of
-- one family, so each of them locks only the runs that it changes.
create or replace function lock_runs(p_runs text[]) returns void
language plpgsql
as $$
begin
    perform from conversations
    where id = any(array(select conversation_id from runs where id = any(p_runs)))
    order by id
    for no key update;
    perform from runs where id = any(p_runs) order by id collate "C" for no key update;
end
$$;

-- Locks a top-level conversation, its active run, and that run's descendants. A queued run needs no
-- lock, since it changes only under its conversation's.
create or replace function lock_family(p_conversation text) returns void
language plpgsql
as $$
declare
    active text;
begin
    select active_run into active from conversations where id = p_conversation for no key update;
    perform lock_runs(with_descendants(array[active]));
end
$$;

-- Cancels a run, or the run that it gave way to, and its children. The caller has locked
-- them all. Returns the jobs that these runs awaited, for the caller to cancel afterwards:
-- locking jobs here, after the conversation, would break the lock order. The jobs' outcomes are
-- refused in any case.
create or replace function stop_run(
    p_run text, p_detail text, p_notify boolean, out was text, out job_ids bigint[]
)
language plpgsql
as $$
declare
    run runs;
    calls bigint[];
begin
    loop
        -- FOR UPDATE meets advance_runs_fence. A step whose writes have committed keeps its result.
        select * into run from runs where id = p_run for update;
        continue when (finish_recorded(awaited_jobs(run), p_notify)).completed is not null;
        exit when run.continued_by is null;
        p_run := run.continued_by;
    end loop;
    was := run.state;

    if was = 'queued' then
        perform ask_for_run_span(run);
        -- Its message is in no transcript, so it stays here for a person to read.
        update runs
        set state = 'cancelled', reason = 'cancelled', detail = p_detail,
            root_job = null, finished_at = clock_timestamp()
        where id = p_run;
        perform insert_jobs(new_jobs, p_notify) from end_step_of(run, null) new_jobs
        where new_jobs <> '[]';
    elsif was = 'running' then
        job_ids := awaited_jobs(run);
        if run.calls_left is not null then
            -- One job stays listed, because the follow-up of the first records the run's duration.
            update runs set awaiting = job_ids[:1], calls_left = null where id = p_run;
            delete from awaited_calls where run_id = p_run;
        end if;
        if run.waiters is not null then
            calls := job_ids;
            job_ids := calls || stop_calls(p_run, calls, p_notify);
            perform record_stopped_calls(run, calls);
        end if;
        perform insert_jobs((end_run(p_run, jsonb_build_object(
            'state', 'cancelled', 'reason', 'cancelled', 'detail', p_detail
        ), p_notify)).new_jobs, p_notify);
        job_ids := job_ids || array_remove(array[run.job_id], null);
    end if;
end
$$;

create or replace function children_of(p_run text, p_jobs bigint[]) returns text[]
language plpgsql stable
as $$
begin
    return array(
        select child.id from unnest(p_jobs) job, lateral (
            select id from runs where parent_run = p_run and parent_job = job offset 0
        ) child
    );
end
$$;

-- Withdraws the approvals and children that these steps wait for. Returns the jobs to cancel, as
-- stop_run does.
create or replace function stop_calls(p_run text, p_jobs bigint[], p_notify boolean) returns bigint[]
language plpgsql
as $$
declare
    children text[] := children_of(p_run, p_jobs);
    plain_children bigint[] := (
        select child_jobs(run) from runs run where id = p_run and join_job = any(p_jobs)
    );
    job_ids bigint[];
    child_usage bigint[];
    total bigint[];
begin
    perform close_approval(id, 'superseded', null, null, p_notify)
    from (select id from approvals where job_id = any(p_jobs) order by job_id) asked;
    job_ids := array(
        select unnest(stopped.job_ids)
        from unnest(children) child, stop_run(child, 'its parent was cancelled', p_notify) stopped
    ) || plain_children;
    -- Unlike a step, a plain job would not learn that its run has ended if the caller died now.
    if plain_children is not null then
        perform cancel_children(p_run, plain_children, p_notify);
        perform dismiss_end_waits(p_run, p_notify);
    end if;

    -- The calls will have no results to carry their children's usage, so it is added here, once.
    for child_usage in
        update runs set usage_passed_on = true
        where id = any(children) and usage_passed_on is null
        returning usage
    loop
        total := add_usage(total, child_usage);
    end loop;
    update runs set usage = add_usage(usage, total) where id = p_run and total is not null;
    return job_ids;
end
$$;

-- Gives the cancelled calls p_jobs their results, once their sub-agents have ended. A call may have
-- taken effect, so later runs must know what its sub-agent did, and how an approver changed it.
--
-- The jobs' ids are in the order of the calls, so they pair with the gaps in the transcript, unless
-- the calls run in batches: then some gaps have no job yet.
create or replace function record_stopped_calls(p_run runs, p_jobs bigint[]) returns void
language plpgsql
as $$
declare
    gaps integer[] := array(
        select place from generate_series(p_run.first_position, p_run.length - 1) place
        where (
            select true from messages
            where conversation_id = p_run.conversation_id and position = place
        ) is null
        order by place
    );
begin
    insert into messages (conversation_id, position, run_id, body)
    select p_run.conversation_id, coalesce((
        select (args ->> 'at')::integer + (args ->> 'call')::integer from jobs where id = job
    ), place), p_run.id, cancelled_result(
        sub_agent_calls(p_run.id, job),
        (select edited_arguments from approvals where job_id = job limit 1)
    )
    from unnest(gaps, p_jobs) call (place, job)
    where place is not null and job is not null
    on conflict do nothing;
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
        perform from conversations where id = conversation for no key update;
        if (select continued_by from runs where id = p_run) is null then
            perform lock_runs(with_descendants(array[p_run]));
        else
            perform lock_family(conversation);
        end if;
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
declare
    conversation text := (top_run(p_run)).conversation_id;
begin
    perform from conversations where id = conversation for no key update;
    perform lock_runs(p_run || with_descendants(children_of(p_run, array[p_job])));
    -- If the call has its result by now, that has carried the child's usage.
    if (select awaits(run, p_job) from runs run where id = p_run) then
        return stop_calls(p_run, array[p_job], p_notify);
    end if;
    return '{}';
end
$$;
