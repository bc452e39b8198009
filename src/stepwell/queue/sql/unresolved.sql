-- Unresolved jobs: those that were enqueued by name when their worker was not published, or not in
-- the enqueuer's snapshot. A node that has the worker gives them its options before it claims them.

-- Returns whether the claimant may run unresolved jobs as they are. Only a node that publishes no
-- workers may, since it would never resolve them.
create or replace function runs_unresolved(claimant claimant) returns boolean
language plpgsql stable
as $$
begin
    return not exists (select from nodes where id = claimant.node and generation is not null);
end
$$;

-- Returns those of the claimant's worker names that have unresolved jobs. Each name costs one
-- descent of the index, however many jobs wait for a worker that nobody has.
create or replace function unresolved_workers(p_claimant jsonb) returns table (worker_name text)
language plpgsql stable
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
set enable_sort = off
as $$
declare
    claimant claimant := jsonb_populate_record(null::claimant, p_claimant);
begin
    worker_name := '';
    loop
        select worker into worker_name from live_jobs
        where unresolved is not null and worker > worker_name
        order by worker limit 1;
        exit when not found;
        if knows(claimant, worker_name) then
            return next;
        end if;
    end loop;
end
$$;

-- Returns a worker's oldest unresolved jobs, as many as fit in one call, for a node to encrypt.
create or replace function unresolved_arguments(p_worker text, p_after bigint)
returns table (job_id bigint, arguments text, call jsonb)
language plpgsql stable
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
set enable_sort = off
as $$
declare
    bytes bigint := 0;
begin
    for job_id, arguments, call in
        select id, args::text, unresolved from live_jobs
        where unresolved is not null and worker = p_worker and id > p_after and token is null
        order by worker, id limit 200
    loop
        return next;
        bytes := bytes + octet_length(arguments);
        exit when bytes > 4194304;
    end loop;
end
$$;

-- Gives one locked job its worker's options, and returns its place if it can now be claimed. The
-- job's delay and unique period count from its enqueue. p_sealed has the fields that a node has
-- encrypted, if any. A job that proves to be a duplicate is cancelled, since its caller has its id.
create or replace function resolve_job(
    job live_jobs, p_definition jsonb, p_sealed jsonb, p_notify boolean
) returns place
language plpgsql
as $$
declare
    spec jsonb := with_options(job.unresolved || jsonb_strip_nulls(jsonb_build_object(
        'id', job.id, 'worker', job.worker, 'args', job.args::text, 'created_at', job.created_at,
        'tags', job.tags, 'meta', job.meta::text, 'weight', job.weight, 'trace', job.trace,
        'due_at', job.due_at, 'workflow_id', job.workflow_id,
        'waiting_for', case when job.sequence is null then nullif(job.waiting_for, 0) end
    )), p_definition);
    holder_id bigint := job.id;
begin
    if p_sealed is not null then
        spec := spec || case when spec ? 'unique' then p_sealed else p_sealed - 'unique' end;
    end if;
    if spec ->> 'partition' !~ '^[^[:cntrl:]]{1,128}$' then
        spec := spec - 'partition';
    end if;
    if spec ?| '{delay,at}' and job.attempt = 0 then
        job.run_at := due_time(
            (spec ->> 'at')::timestamptz, (spec ->> 'delay')::float8, job.created_at
        );
        job.timed_at := case when not spec ? 'at' then job.created_at end;
    end if;
    job := jsonb_populate_record(job, spec - '{args,meta,created_at,waiting_for}'::text[]);

    if spec ? 'unique' then
        -- A key that the call gave is taken anew, with what is now known of the worker.
        delete from unique_keys where key = (job.uniqueness ->> 'key')::bytea and job_id = job.id;
        select id, uniqueness into holder_id, job.uniqueness
        from jsonb_to_recordset(resolve_unique(
            jsonb_build_array(spec || jsonb_build_object('at', job.run_at)), p_notify
        )) as (id bigint, uniqueness jsonb);
    end if;
    if spec ? 'sequence' and holder_id = job.id then
        if append_to_sequences(array[job.id], array[job.sequence]) is not null then
            job.waiting_for := 1;
        end if;
    elsif spec ? 'sequence' then
        job.sequence := null;
    end if;

    update live_jobs
    set unresolved = null, args = (spec ->> 'args')::json, meta = (spec ->> 'meta')::json,
        queue = job.queue, priority = job.priority, run_at = job.run_at, timeout = job.timeout,
        max_attempts = job.max_attempts, tags = job.tags, continue_trace = job.continue_trace,
        follow_up = case when holder_id = job.id then job.follow_up end,
        uniqueness = job.uniqueness, partition = job.partition, weight = job.weight,
        sequence = job.sequence, halts = job.halts, waiting_for = job.waiting_for,
        timed_at = job.timed_at
    where id = job.id;

    if holder_id <> job.id then
        perform cancel_jobs(array[job.id], p_notify, 'it is a duplicate of job ' || holder_id);
    elsif job.waiting_for = 0 then
        return (job.queue, job.priority, job.run_at, job.id, job.partition)::place;
    end if;
    return null;
end
$$;

-- Resolves some of the workers' jobs, and returns the last id that it looked at, or null if there
-- was none after p_after or a lock is in the way. It goes oldest first across the workers, since
-- they may share a sequence or a unique key. Of the workers in p_encrypted it takes only the jobs
-- in p_sealed, by id, and only those whose arguments still have the hash that the node saw.
--
-- It locks each job before that job's key and sequence, so across jobs it breaks the order of locks.
-- Therefore it gives up sooner than PostgreSQL looks for a deadlock.
create or replace function resolve_jobs(
    p_workers text[], p_encrypted text[], p_after bigint, p_sealed jsonb, p_notify boolean
) returns bigint
language plpgsql
set lock_timeout = '200ms'
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    definitions jsonb := definitions_of(p_workers);
    definition jsonb;
    deadline timestamptz := clock_timestamp() + interval '300 ms';
    job live_jobs;
    sealed jsonb;
    places place[];
    reached bigint;
    line text;
    held_up text[] := '{}';
begin
    -- One node at a time, so that keys and sequences go to the jobs in their order.
    if not pg_try_advisory_xact_lock(
        hashtextextended(format('stepwell %s resolves', current_schema()), 0)
    ) then
        return null;
    end if;
    for job in
        select * from live_jobs
        where id = any(array(
            select id from jsonb_object_keys(definitions) name, lateral (
                select id from live_jobs
                where unresolved is not null and worker = name and id > p_after and token is null
                order by worker, id limit 200
            ) oldest
            order by id limit 200
        ))
        order by id
        for update skip locked
    loop
        continue when job.unresolved is null or job.token is not null;
        definition := definitions -> job.worker;
        sealed := p_sealed -> job.id::text;
        exit when sealed is null and (definition ? 'encrypted' or job.worker = any(p_encrypted));
        reached := job.id;
        line := coalesce(definition #>> '{options,sequence}', job.worker);
        continue when line = any(held_up);
        continue when sealed ->> 'was' <> encode(sha256(convert_to(job.args::text, 'UTF8')), 'hex');
        begin
            places := places || resolve_job(job, definition, sealed - 'was', p_notify);
        exception when lock_not_available then
            -- An open transaction has its key or its sequence. The jobs behind it wait with it.
            held_up := held_up || line;
        when data_exception or program_limit_exceeded then
            -- Its enqueue would have been refused. It must not hold up the jobs behind it.
            perform cancel_jobs(
                array[job.id], p_notify, 'its unique key or partition cannot be made: ' || sqlerrm
            );
        end;
        exit when clock_timestamp() > deadline;
    end loop;
    perform wake(array(select place from unnest(places) place where place.id is not null), p_notify);
    return case when held_up = '{}' then reached end;
end
$$;
