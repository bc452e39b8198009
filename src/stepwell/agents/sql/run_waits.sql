-- What a run is waiting for, for runs/explain_wait.py to put into words.

-- What holds a live job back, as far as its own row says. `queue_holdup` may know better.
create or replace function holdup_of(job live_jobs, p_join bigint) returns text
language sql stable
return case
    when job.wait_reason = 'deploy' then 'no_worker'
    -- A call goes to sleep only after it has asked for its approval.
    when job.token is not null then coalesce(
        (select 'approval' from approvals where job_id = job.id and decided_as is null limit 1),
        'executing'
    )
    when job.waiting_for > 0 then case when job.id = p_join then 'children' else 'jobs' end
    when job.run_at <= now() then 'slot'
    when job.awaiting is not null then case
        when job.wait_reason in ('approval', 'cap') then job.wait_reason
        when job.wait_reason = 'child' or job.awaiting ~ '^child of job' then 'child'
        when job.awaiting ~ '^approval of job' then 'approval'
        else 'signal'
    end
    when job.retrying then 'retry'
    when job.wait_reason in ('rate', 'budget', 'database') then job.wait_reason
    else 'sleep'
end;

-- Why no node would claim a job of this worker even if it were due, or else null.
create or replace function queue_holdup(p_queue text, p_worker text) returns text
language plpgsql stable
as $$
declare
    serving text[] := array(
        select unnest(workers) from nodes where expires_at > now() and queues ? p_queue
    );
begin
    return case
        when (select paused from queues where name = p_queue) then 'paused'
        when not exists (select from nodes where expires_at > now() and queues ? p_queue)
            then 'no_node'
        when not exists (
            select from unnest(serving) name
            where name = p_worker or name like '%*' and starts_with(p_worker, left(name, -1))
        ) then 'no_worker'
    end;
end
$$;

-- The live jobs that a run and its unfinished descendants wait for.
create or replace function jobs_awaited_within(p_run text)
returns table (
    run_id text, id bigint, worker text, queue text, failures integer, has_errors boolean, kind text,
    is_attended boolean
)
language plpgsql stable
as $$
#variable_conflict use_column
begin
    return query
    select member, live.*
    from unnest(with_descendants(array[p_run])) member,
    lateral (select job_id, join_job from runs where id = member offset 0) it,
    lateral (
        select id, worker::text collate "default", queue::text collate "default", failures::integer,
               errors is not null, holdup_of(live, it.join_job),
               (select expires_at <= now() from nodes where id = live.node) is not true
        from live_jobs live
        where subject = member collate "C" and id is distinct from it.job_id
          and worker not like '%.end_waits'
          and (select true from trial_turns where run_id = member and job_id = live.id) is null
        offset 0
    ) live;
end
$$;

-- One word for what a running run is doing, and the job that has failed most often, if any has.
create or replace function run_activity(p_run text, out activity text, out failing_job bigint)
language plpgsql stable
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
begin
    select case when bool_or(has_errors) then 'failing'
                when bool_or(kind = 'approval') then 'needs_approval'
                when bool_or(kind = 'executing' and is_attended) then 'running'
                else 'waiting' end,
           (array_agg(id order by failures desc, id) filter (where has_errors))[1]
    into activity, failing_job
    from jobs_awaited_within(p_run);
end
$$;

-- A run's state, and the live jobs of the run and of its unfinished descendants, in groups that
-- wait alike. A group is described by the job that has failed most often. Null for an unknown run.
create or replace function run_waits(p_run text, p_most_ids integer) returns text
language plpgsql stable
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    run runs := (select runs from runs where id = p_run);
begin
    if run.id is null then
        return null;
    elsif run.state <> 'running' then
        return json_build_object('state', run.state, 'ahead', (
            select active_run from conversations where id = run.conversation_id
        ));
    end if;
    return json_build_object('state', run.state, 'groups', (
        select json_agg(json_build_object(
            'kind', coalesce(case
                when kind in ('slot', 'retry', 'rate', 'budget', 'database')
                    then queue_holdup(job.queue, job.worker)
                when (select expires_at <= now() from nodes where id = job.node) then 'silent_node'
            end, kind),
            'jobs', jobs, 'job_ids', ids[:p_most_ids], 'run', job.subject, 'worker', job.worker,
            'queue', job.queue, 'attempt', job.attempt, 'failures', job.failures,
            'max_attempts', job.max_attempts, 'error', job.errors -> -1,
            'is_executing', job.token is not null,
            'is_step', job.follow_up ->> 'worker' like '%.ended',
            'until', case when job.token is null and job.run_at > now() then job.run_at end,
            'signal', job.awaiting, 'length', owner.length, 'guarded', owner.guarded,
            'tool', (select tool from approvals where job_id = job.id and decided_as is null limit 1),
            'is_limited', (select limits_of(queues) <> '{}' from queues where name = job.queue)
        ) order by job.id)
        from (
            select kind, count(*) as jobs, array_agg(id order by failures desc, id) as ids
            from jobs_awaited_within(p_run)
            group by kind, worker, queue, has_errors, run_id = p_run
        ) alike,
        lateral (select * from live_jobs where id = ids[1] offset 0) job,
        lateral (
            select length, guarded from runs where id = job.subject collate "default" offset 0
        ) owner
    ));
end
$$;
