-- The jobs that a run awaits, and those of them that wait for an approval or a child run.
--
-- The jobs are listed in runs.awaiting, which each step's commit rewrites. So the jobs of a reply
-- with many calls are set aside in awaited_calls, and each returns to the list as it commits. A
-- run's rows in that table change only under the run's lock.

create or replace function awaited_jobs(p_run runs) returns bigint[]
language plpgsql stable
as $$
begin
    if p_run.calls_left is null then
        return p_run.awaiting;
    end if;
    return array(select job_id from awaited_calls where run_id = p_run.id order by job_id);
end
$$;

create or replace function awaits(p_run runs, p_job bigint) returns boolean
language plpgsql stable
as $$
begin
    if p_run.calls_left is null then
        return p_run.finished_at is null and p_job = any(p_run.awaiting);
    end if;
    return exists (select from awaited_calls where run_id = p_run.id and job_id = p_job);
end
$$;

create or replace function set_calls_aside(p_run text, p_jobs bigint[]) returns void
language plpgsql
as $$
begin
    update runs set awaiting = '{}', calls_left = cardinality(p_jobs) where id = p_run;
    insert into awaited_calls (run_id, job_id) select p_run, unnest(p_jobs);
end
$$;

-- Returns a job to runs.awaiting, for its commit to remove. False if the job was not set aside.
create or replace function take_call_back(p_run text, p_job bigint) returns boolean
language plpgsql
as $$
begin
    perform from runs where id = p_run and calls_left is not null for no key update;
    delete from awaited_calls where run_id = p_run and job_id = p_job;
    if found then
        update runs set awaiting = array[p_job], calls_left = nullif(calls_left - 1, 0)
        where id = p_run;
    end if;
    return found;
end
$$;

-- Records that a job is about to wait for an approval or a child run, which must be withdrawn if
-- the job is cancelled or fails. Returns false if the run no longer awaits the job.
--
-- runs.waiters is null until then, which spares most runs the search for approvals and children.
create or replace function add_waiter(p_run text, p_job bigint) returns boolean
language plpgsql
as $$
declare
    run runs;
begin
    -- A write and not just a lock, so that a cancel with an older snapshot fails to serialize.
    update runs set waiters = '{}' where id = p_run and finished_at is null returning * into run;
    return found and awaits(run, p_job);
end
$$;

-- Those of p_jobs that have asked for an approval or have children, or just p_only of them.
create or replace function waiters_among(p_run text, p_jobs bigint[], p_only bigint)
returns bigint[]
language plpgsql stable
as $$
begin
    return array(
        select job from unnest(p_jobs) job
        where job = coalesce(p_only, job) and coalesce(
            (select true from runs where parent_run = p_run and parent_job = job limit 1),
            (select true from approvals where job_id = job limit 1),
            (select join_job = job from runs where id = p_run)
        )
    );
end
$$;

-- Whether an ended job is a step or a child that its run has gone on without, so that a retry would
-- only cancel it. A step's follow-up is its agent's worker `ended`, which an end step lacks.
create or replace function is_left_behind(p_job bigint, p_worker text, p_follow_up text, p_run text)
returns boolean
language plpgsql stable strict
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
begin
    return coalesce((
        select case when job_id = p_job then parent_run is not null
                    else p_follow_up like '%.ended' and starts_with(p_worker, left(p_follow_up, -5))
                         and not awaits(run, p_job) end
        from runs run where id = p_run collate "default"
    ), false);
end
$$;
