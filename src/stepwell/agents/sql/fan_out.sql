-- Steps that fan out. The run awaits only the `then=` step, which waits for the children in a join
-- of the queue's. That step is the `parent_job` of each child run, as a tool call is of a sub-agent.

-- Returns a step's children and the step p_then that waits for them, ready for insert_jobs.
create or replace function fan_out(p_run text, p_children jsonb, p_then jsonb) returns jsonb[]
language plpgsql
as $$
declare
    time_left double precision;
    jobs jsonb[] := array(select jsonb_array_elements(join_jobs((
        select jsonb_agg(child || jsonb_build_object('subject', p_run))
        from jsonb_array_elements(p_children) child
    ), p_then)));
begin
    update runs set join_job = (p_then -> 'id')::bigint, waiters = '{}' where id = p_run
    returning seconds_left(budget) into time_left;
    if time_left is not null then
        jobs := jobs || end_waits_job(p_run, p_then, greatest(time_left, 0));
    end if;
    return jobs;
end
$$;

-- The live children of p_run's last fan-out that are plain jobs, or whose run has yet to begin.
create or replace function child_jobs(p_run runs) returns bigint[]
language plpgsql stable
as $$
begin
    return array(
        select id from live_jobs where subject = p_run.id and p_run.join_job = any(join_ids)
    );
end
$$;

-- Cancels p_children, which child_jobs has found, for a caller that has locked their parent's run.
--
-- It cannot wait for a child that is locked, such as one that is being claimed. So it then cancels
-- their `then=` step, whose follow-up calls cancel_children_left. That step is still waiting, so it
-- comes last in the lock order.
create or replace function cancel_children(p_run text, p_children bigint[], p_notify boolean)
returns void
language plpgsql
as $$
begin
    perform cancel_unlocked_jobs(p_children, p_notify, 'its parent was cancelled');
    if exists (select from live_jobs where id = any(p_children)) then
        perform cancel_jobs(array[join_job], p_notify) from runs where id = p_run;
    end if;
end
$$;

create or replace function cancel_children_left(p_run text, p_then bigint, p_notify boolean)
returns void
language plpgsql
set lock_timeout = '50ms'
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
begin
    perform cancel_jobs(child_jobs(run), p_notify, 'its parent was cancelled')
    from runs run where id = p_run and join_job = p_then;
end
$$;

-- Called by a `then=` step. Returns the tokens that its child runs have used, for it to add to its
-- run's.
create or replace function gather_children(p_run text, p_job bigint, p_notify boolean)
returns bigint[]
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    child_usage bigint[];
    total bigint[];
begin
    perform dismiss_end_waits(p_run, p_notify);
    for child_usage in
        select usage from runs
        where parent_run = p_run and parent_job = p_job and usage_passed_on is null
    loop
        total := add_usage(total, child_usage);
    end loop;
    return total;
end
$$;
