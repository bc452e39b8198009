-- Run jobs, which Agent.new makes. The job's first attempt begins a run and waits for a signal. A
-- run that completes ends its job in the same commit. Otherwise a later attempt does, so that the
-- application's hooks see the failure.
--
-- The job's checkpoint holds the run's id. So whatever resets a checkpoint, such as a debounce,
-- makes the job begin a new conversation.

-- The run that answers for p_run: the last one that it gave way to, or else itself.
create or replace function last_continuation(p_run text) returns runs
language plpgsql stable
as $$
declare
    run runs;
begin
    loop
        select * into run from runs where id = p_run;
        exit when run.continued_by is null;
        p_run := run.continued_by;
    end loop;
    return run;
end
$$;

-- What a run job needs to know, as JSON, or null if the job is not live.
create or replace function describe_run_job(p_id bigint) returns text
language plpgsql stable
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    job record;
    run runs;
begin
    select subject, checkpoint, on_cancel, join_ids, priority, timeout into job
    from live_jobs where id = p_id;
    if not found then
        return null;
    elsif job.checkpoint is not null then
        run := last_continuation(job.checkpoint #>> '{}');
        return json_build_object('begun', json_build_object(
            'run', run.id, 'summary', describe_run(run), 'is_attached', job.on_cancel is not null,
            'is_child', run.parent_run is not null,
            'seconds_left', job.timeout - date_part('epoch', now() - run.started_at)
        ));
    end if;

    -- Until a child's run begins, its subject is its parent. A job that has completed and been
    -- retried still has its own earlier run as its subject.
    select * into run from runs where id = job.subject collate "default";
    return json_build_object(
        'priority', job.priority,
        'is_child', job.subject is not null
            and (run.job_id is distinct from p_id or run.parent_run is not null),
        'parent', (
            select json_build_object(
                'run', run.id, 'job', run.join_job, 'context', context::text,
                'budget', run.budget::text
            )
            from conversations where id = run.conversation_id and run.join_job = any(job.join_ids)
        )
    );
end
$$;

-- Links each job in p_requests to the run that its request was accepted for. early_refusal has
-- locked the jobs. A resumed run may have been begun by someone else, and have given way since.
create or replace function attach_run_jobs(p_requests jsonb, p_admissions jsonb) returns void
language plpgsql
as $$
declare
    job bigint;
    run text;
begin
    for i in 0..jsonb_array_length(p_requests) - 1 loop
        job := p_requests -> i #> '{job,id}';
        continue when job is null or p_admissions ->> i <> 'accepted';
        run := p_requests -> i ->> 'run';
        update live_jobs
        set subject = run, checkpoint = to_json(run), on_cancel = 'cancel_runs_of_jobs'
        where id = job;
        while run is not null loop
            update runs set job_id = job where id = run returning continued_by into run;
        end loop;
    end loop;
end
$$;

-- Tells a run's job that the run has ended. If the run gave way, the job goes with it.
create or replace function wake_run_job(p_run runs, p_notify boolean) returns void
language plpgsql
as $$
declare
    signal constant text := 'end of run ' || p_run.id;
begin
    -- The outcome is lost if the job is executing, and the signal then brings the job back.
    if p_run.state = 'completed' and finish(jsonb_build_object(p_run.job_id, jsonb_build_object(
        'kind', 'completed', 'result', nullif(p_run.output::text, 'null')
    )), p_notify) ->> 'lost' is null then
        return;
    end if;
    update runs set job_id = p_run.job_id where id = p_run.continued_by;
    insert into subject_signals (subject, name) values (p_run.id, signal) on conflict do nothing;
    perform send_signal(signal, keep => '1 day', notify => p_notify);
end
$$;

-- The `on_cancel` of run jobs. It locks conversations after the jobs, while a run that ends locks
-- its job last. A node that meets the other's lock backs off, and a client's deadlock is retried.
create or replace function cancel_runs_of_jobs(p_runs text[], p_notify boolean) returns void
language plpgsql
as $$
declare
    unfinished text[] := array(
        select run.id from unnest(p_runs) given, last_continuation(given) run
        where run.state in ('queued', 'running')
    );
begin
    perform from conversations
    where id = any(array(select (top_run(run)).conversation_id from unnest(unfinished) run))
    order by id
    for no key update;
    perform cancel_unlocked_jobs(array(
        select unnest(job_ids)
        from unnest(unfinished) run, cancel_run(run, 'its job was stopped', p_notify)
    ), p_notify);
end
$$;
