-- Inserting: every job, from any source, goes through insert_jobs.

create or replace function due_time(p_at timestamptz, p_delay double precision, p_now timestamptz)
returns timestamptz
language sql stable
return greatest(coalesce(p_at, p_now + make_interval(secs => p_delay), p_now), 'epoch');

-- Returns the positions in p_jobs of the jobs that get no free slot, because other jobs of the same
-- call rank ahead of them.
create or replace function crowded_out(p_jobs jsonb, p_free_slots jsonb) returns bigint[]
language plpgsql immutable
as $$
begin
    return array(
        select ordinality
        from (
            select ordinality, queue, row_number() over (
                partition by queue
                order by job ?| '{at,delay,duplicate,waiting_for,must_queue}',
                         coalesce((job ->> 'priority')::integer, 5), ordinality
            )
            from jsonb_array_elements(p_jobs) with ordinality given (job),
                 coalesce(job ->> 'queue', 'default') queue
        ) ranked
        where row_number > (p_free_slots -> queue)::integer
    );
end
$$;

-- Each job's arguments arrive as a string of JSON text, so that p_jobs can carry values that jsonb
-- itself refuses.
--
-- p_taker is the claimant, and p_room gives its free slots by queue. A due job that gets a slot is
-- born claimed, unless the job has `must_queue` set.
--
-- Do not rename this function's parameters, or the functions that it calls. An enqueue that meets a
-- migration's locks waits in here, and would fail once the migration had dropped the old function.
create or replace function insert_jobs(
    p_jobs jsonb, p_notify boolean, p_taker claimant default null, p_room jsonb default null,
    out ids bigint[], out duplicates boolean[], out claimed json
)
language plpgsql
as $$
declare
    moment timestamptz := clock_timestamp();
    places place[];
    joins bigint[];
    holders bigint[];
    inserted_ids bigint[];
    left_out bigint[] := '{}';
begin
    if p_jobs @? '$[*].given' then
        p_jobs := resolve_workers(p_jobs);
    end if;
    if p_jobs @? '$[*].unique' then
        p_jobs := resolve_unique(p_jobs, p_notify);
        select array_agg(id), array_agg(duplicate is true),
               array_agg(join_ids[1]) filter (where duplicate and join_ids is not null),
               array_agg(id) filter (where duplicate and join_ids is not null)
        into ids, duplicates, joins, holders
        from jsonb_to_recordset(p_jobs) as (id bigint, duplicate boolean, join_ids bigint[]);
    end if;
    if p_jobs @? '$[*].sequence' then
        p_jobs := resolve_sequences(p_jobs);
    end if;
    if jsonb_path_exists(
        p_room, '$.* ? (@ < $count)', jsonb_build_object('count', jsonb_array_length(p_jobs))
    ) then
        left_out := crowded_out(p_jobs, p_room);
    end if;

    with inserted as (
        insert into live_jobs as job (
            id, worker, queue, args, priority, run_at, created_at, max_attempts, timeout, tags,
            trace, continue_trace, follow_up, uniqueness, parent_id, join_ids, join_size, waiting_for,
            meta, due_at, partition, weight, workflow_id, needs_success, sequence, halts,
            unresolved, subject, timed_at, node, token, started_at, attempt
        )
        select coalesce(id, nextval('job_ids')), worker, coalesce(queue, 'default'), args::json,
               coalesce(priority, 5), due_time(at, delay, moment), moment,
               coalesce(max_attempts, 20), timeout, tags, trace,
               coalesce(continue_trace, false), follow_up, uniqueness, parent_id, join_ids,
               join_size, coalesce(waiting_for, 0), meta::json, due_at, coalesce(partition, ''),
               coalesce(weight, 1), workflow_id, needs_success is true, sequence, halts is true,
               unresolved, subject, case when at is null then moment end,
               case when born_claimed then p_taker.node end,
               case when born_claimed then p_taker.token end,
               case when born_claimed then moment end,
               born_claimed::integer
        from (
            select *, (
                p_room ? coalesce(queue, 'default') and waiting_for is null and must_queue is null
                and due_time(at, delay, moment) <= moment
                and knows(p_taker, worker) and ordinality <> all(left_out)
            ) is true as born_claimed
            from rows from (jsonb_to_recordset(p_jobs) as (
                id bigint, worker text, queue text, args text, priority smallint, at timestamptz,
                delay float8, max_attempts integer, timeout float8, tags text[], trace text,
                continue_trace boolean, follow_up jsonb, uniqueness jsonb, parent_id bigint,
                join_ids bigint[], join_size integer, waiting_for integer, duplicate boolean, meta text,
                due_at timestamptz, partition text, weight integer, workflow_id bigint,
                needs_success boolean, sequence text, halts boolean, must_queue boolean,
                unresolved jsonb, subject text
            )) with ordinality
            where duplicate is null
            offset 0
        ) given
        returning id, case when token is not null then describe_claim(job) end as claim,
                  case when token is null and waiting_for = 0 then
                      (queue, priority, run_at, id, partition)::place
                  end as place
    )
    select array_agg(id), json_agg(claim) filter (where claim is not null),
           array_agg(place) filter (where place is not null)
    into inserted_ids, claimed, places
    from inserted;

    if ids is null then
        ids := inserted_ids;
        duplicates := array_fill(false, array[jsonb_array_length(p_jobs)]);
    end if;
    if places is not null then
        perform wake(places, p_notify);
    end if;
    if joins is not null then
        perform wait_for_holders(joins, holders, p_notify);
    end if;
end
$$;

-- The entry point for clients. p_lines has one JSON array of jobs on each line, so that a batch of
-- any size is one statement. It is UTF-8 bytes, because the caller's connection may have any
-- encoding.
create or replace function enqueue_batches(p_lines bytea, p_notify boolean) returns text
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
begin
    return (
        select json_agg(json_build_array(ids, duplicates))::text
        from string_to_table(convert_from(p_lines, 'UTF8'), E'\n') line,
             insert_jobs(line::jsonb, p_notify)
    );
end
$$;

-- Enqueues p_job, unless the running job p_id has already made a call with one of p_names. If this
-- call or the job's first has no names, positions are compared. Returns nulls if the claim no longer
-- holds.
create or replace function enqueue_once(
    p_id bigint, p_token bigint, p_position text, p_job jsonb, p_notify boolean,
    p_names text[] default null, out job_id bigint, out duplicate boolean
)
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
begin
    select case when p_names is not null and enqueued_once ? 'named'
                then coalesce(enqueued_once -> p_names[1], enqueued_once -> p_names[2])
                else enqueued_once -> p_position
           end::bigint, true
    into job_id, duplicate
    from live_jobs where id = p_id and token = p_token
    for no key update;

    if found and job_id is null then
        select ids[1], duplicates[1] into job_id, duplicate
        from insert_jobs(jsonb_build_array(p_job), p_notify);
        update live_jobs
        set enqueued_once = jsonb_build_object(p_position, job_id) || case
            when p_names is null then coalesce(enqueued_once, '{}')
            else coalesce(enqueued_once, '{"named": true}')
                || jsonb_build_object(p_names[1], job_id, p_names[2], job_id)
        end
        where id = p_id;
    end if;
end
$$;

-- The entry point for SQL and triggers. args is json, jsonb or a literal. Returns the new job's id,
-- or the existing job's id if the new job is a duplicate. An option that is null is the worker's.
create or replace function enqueue(
    worker text,
    args anycompatible default '{}'::text,
    queue text default null,
    priority integer default null,
    delay interval default null,
    at timestamptz default null,
    max_attempts integer default null,
    timeout interval default null,
    tags text[] default null,
    meta jsonb default null,
    unique_key text default null,
    unique_args text[] default null,
    unique_period interval default null,
    unique_states text[] default null,
    on_conflict text default null,
    follow_up text default null,
    trace text default null,
    traceparent text default null,
    partition text default null,
    weight integer default null,
    sequence text default null,
    sequence_failure text default null,
    notify boolean default true
) returns bigint
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    name_pattern constant text := '^[^[:cntrl:]]{1,128}$';
    unstarted constant text[] := '{scheduled,available,retryable,waiting}';
    has_rule constant boolean :=
        num_nonnulls(unique_key, unique_args, unique_period, unique_states) > 0;
    problem text := case
        when (worker ~ name_pattern) is not true then 'worker must be 1 to 128 printable characters'
        when queue !~ name_pattern then 'queue must be 1 to 128 printable characters'
        when nullif(follow_up, '') !~ name_pattern
            then 'follow_up must be up to 128 printable characters'
        when nullif(partition, '') !~ name_pattern
            then 'partition must be up to 128 printable characters'
        when weight < 0 then 'weight must be 0 or more'
        when nullif(sequence, '') !~ name_pattern
            then 'sequence must be up to 128 printable characters'
        when sequence_failure not in ('continue', 'halt')
            then 'sequence_failure must be continue or halt'
        when octet_length(args::text) > 16777216 then 'args is past the limit of 16,777,216 bytes'
        when json_typeof(args::text::json) is distinct from 'object' then 'args must be a JSON object'
        when priority not between 0 and 9 then 'priority must be from 0 (first) to 9'
        when max_attempts < 1 then 'max_attempts must be 1 or more'
        when delay is not null and at is not null then 'give delay or at, not both'
        when delay not between '0' and '100 years' then 'delay must be from 0 to 100 years'
        when at >= '9999-01-01' then 'at must be before the year 9999'
        when timeout not between '1 microsecond' and '100 years'
            then 'timeout must be more than 0, up to 100 years'
        when cardinality(tags) > 64 or array_ndims(tags) > 1
            or exists (select from unnest(tags) tag where (tag ~ name_pattern) is not true)
            then 'tags must be at most 64 names of 1 to 128 printable characters'
        when jsonb_typeof(meta) <> 'object' or octet_length(meta::text) > 16384
            then 'meta must be a JSON object of at most 16,384 bytes'
        when unique_key is not null and unique_args is not null
            then 'give unique_key or unique_args, not both'
        when length(unique_key) not between 1 and 4096
            then 'unique_key must be 1 to 4,096 characters'
        when exists (select from unnest(unique_args) arg where arg is null)
            then 'unique_args must be names of arguments, or {*} for all'
        when unique_period not between '1 microsecond' and '100 years'
            then 'unique_period must be more than 0, up to 100 years'
        when not unique_states <@ (unstarted || '{executing,completed,cancelled,discarded}')
            then 'unique_states names an unknown state'
        when on_conflict not in ('ignore', 'debounce', 'throttle', 'allow')
            then 'on_conflict must be ignore, debounce, throttle or allow'
        when on_conflict = 'allow' and has_rule then 'on_conflict allow takes no unique_ option'
        when trace not in ('link', 'continue') then 'trace must be link or continue'
        when length(traceparent) > 1024 then 'traceparent must be at most 1,024 characters'
    end;
    rule jsonb;
    job jsonb;
begin
    if problem is not null then
        raise invalid_parameter_value using message = 'stepwell: ' || problem;
    end if;

    if has_rule or on_conflict in ('debounce', 'throttle') then
        rule := jsonb_build_object(
            'key', unique_key, 'args', nullif(unique_args, '{*}'),
            'on_conflict', coalesce(on_conflict, 'ignore'),
            'period', extract(epoch from unique_period),
            'states', array(select distinct state from unnest(coalesce(unique_states, case
                when on_conflict <> 'ignore' then unstarted
                when unique_period is null then unstarted || '{executing}'
                else unstarted || '{executing,completed}'
            end)) state order by state)
        );
    end if;

    job := by_name(jsonb_strip_nulls(jsonb_build_object(
        'worker', worker, 'args', args::text, 'queue', queue, 'priority', priority,
        'delay', extract(epoch from delay), 'at', at, 'max_attempts', max_attempts,
        'timeout', extract(epoch from timeout), 'tags', tags,
        'unique', case on_conflict when 'allow' then '{}' else rule end,
        'on_conflict', case when rule is null then on_conflict end,
        -- The queue applies only while the follow-up's worker is not published.
        'follow_up', case when follow_up is not null then jsonb_build_object(
            'worker', follow_up, 'queue', queue, 'given', '{ended,continue_trace}'::text[]
        ) end,
        'meta', meta::text, 'trace', traceparent, 'continue_trace', trace = 'continue',
        'partition', partition, 'weight', weight, 'sequence', sequence,
        'halts', sequence_failure = 'halt'
    )));
    -- These values ask for none: the option stays among those given, and the job goes without it.
    job := job - array_remove(array[
        case when tags = '{}' then 'tags' end, case when meta = '{}' then 'meta' end,
        case when on_conflict = 'allow' then 'unique' end,
        case when follow_up = '' then 'follow_up' end, case when sequence = '' then 'sequence' end,
        case when partition = '' then 'partition' end
    ], null);
    return (insert_jobs(jsonb_build_array(job), notify)).ids[1];
end
$$;
