-- Claiming: marking due jobs with a node and a token.
--
-- The functions that scan for claimable jobs turn enable_sort off. With the statistics of an empty
-- table, reading the whole primary key and sorting it looks as cheap as using live_jobs_ready.

-- Returns whether the claimant can run this worker, matched by full name or by prefix.
create or replace function knows(claimant claimant, worker text) returns boolean
language sql immutable
return worker = any(claimant.workers) or worker ^@ any(claimant.prefixes);

-- Returns what a node needs to run a job. Large arguments and checkpoints are left out, so that
-- they do not delay the other claimed jobs. The attempt fetches them with bulky_values.
create or replace function describe_claim(job live_jobs) returns json
language sql stable
return json_build_array(
    job.id, job.queue, job.worker,
    case when job.checkpoint is null and pg_column_size(job.args) < 32768 then
        case when octet_length(job.args::text) < 65536 then job.args::text end
    end,
    job.attempt, job.max_attempts - job.failures, job.rescues, job.timeout,
    greatest(date_part('epoch', job.started_at - job.run_at), 0),
    job.trace, job.continue_trace, job.tags, job.meta::text, job.due_at,
    nullif(job.partition, ''), job.weight,
    stored_size(job.args, job.checkpoint, job.errors), job.workflow_id is not null,
    job.created_at, job.started_at, job.wait_began_at, job.wait_reason
);

create or replace function take(p_ids bigint[], p_claimant claimant, p_now timestamptz)
returns setof live_jobs
language plpgsql
as $$
begin
    return query
    update live_jobs
    set node = p_claimant.node, token = p_claimant.token, attempt = attempt + 1, started_at = p_now
    where id = any(p_ids)
    returning *;
end
$$;

-- Claims jobs that have no partition, in a queue that has no limits. Scans the ranges in the order
-- given until it has p_limit jobs. If it finds fewer and p_horizon is given, it also reports when
-- the next job falls due within p_horizon seconds.
create or replace function claim(
    p_queue text, p_limit integer, p_ranges jsonb, p_claimant claimant, p_horizon double precision
) returns json
language plpgsql
set enable_sort = off
as $$
declare
    moment timestamptz := clock_timestamp();
    ids bigint[];
    jobs json;
    reached bigint[];
    next_due timestamptz;
begin
    ids := array(
        select due.id
        from jsonb_array_elements(p_ranges) range, lateral (
            select id from live_jobs
            where token is null and waiting_for = 0 and rescues < 2
              and queue = p_queue and partition = ''
              and priority = (range ->> 0)::smallint
              and (run_at, id) >= (from_micros((range -> 1)::bigint), (range -> 2)::bigint)
              and run_at <= least(from_micros((range -> 3)::bigint), moment)
              and (run_at < from_micros((range -> 3)::bigint) or id <= (range -> 4)::bigint)
              and knows(p_claimant, worker) and (unresolved is null or runs_unresolved(p_claimant))
            order by run_at, id
            limit p_limit
            for update skip locked
        ) due
        limit p_limit
    );

    if ids <> '{}' then
        select json_agg(describe_claim(job) order by priority, run_at, id) into jobs
        from take(ids, p_claimant, moment) job;
    end if;

    if cardinality(ids) = p_limit then
        select array[priority, to_micros(run_at), id] into reached
        from live_jobs where id = ids[p_limit];
    elsif p_horizon is not null then
        select min(soon.run_at) into next_due
        from generate_series(0, 9) level, lateral (
            select run_at from live_jobs
            where token is null and waiting_for = 0 and rescues < 2
              and queue = p_queue and partition = '' and priority = level
              and run_at > moment and run_at <= moment + make_interval(secs => p_horizon)
            order by run_at
            limit 1
        ) soon;
    end if;

    return json_build_object(
        'jobs', jobs, 'reached', reached, 'now', to_micros(moment), 'next_due', to_micros(next_due)
    );
end
$$;

-- Claims one suspect: a job that was rescued twice in a row, and so may be what crashes nodes. Each
-- node takes only one suspect at a time.
create or replace function claim_suspect(p_queue text, p_claimant claimant) returns json
language plpgsql
set enable_sort = off
as $$
declare
    ids bigint[] := array(
        select id from live_jobs
        where token is null and rescues >= 2 and queue = p_queue and knows(p_claimant, worker)
        order by run_at
        limit 1
        for update skip locked
    );
begin
    return (select describe_claim(job) from take(ids, p_claimant, clock_timestamp()) job);
end
$$;
