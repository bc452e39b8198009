-- Finishing: every attempt's outcome and every ending goes through finish.
--
-- Outcomes are a JSON object keyed by job id, so rows are addressed by id = any(...) and nothing
-- is joined. Locks are taken in one order: the jobs by id, what attachments lock, signals,
-- unique keys, workflows, sequences, then the jobs that wait on these. Each step is a statement of
-- its own, whose snapshot is newer than the lock waits before it.
--
-- A statement pays at every start for all its expressions, used or not. So what few jobs need is
-- in functions of its own.

-- What untie needs of a job that has ended. `added` is how many jobs it adds to its workflow.
create type ending as (
    id bigint, state text, expires_at timestamptz, uniqueness jsonb, join_ids bigint[],
    workflow_id bigint, added integer, sequence text, halts boolean, was_waiting boolean,
    has_waits boolean
);

-- Records errors, and puts jobs that go on back in line. Returns those rescued once too often.
create function record_attempts(p_ids bigint[], p_outcomes jsonb, p_notify boolean)
returns bigint[]
language plpgsql
as $$
declare
    moment timestamptz := clock_timestamp();
    places place[];
    hopeless bigint[];
    parked bigint[];
begin
    with recorded as (
        update live_jobs job
        set (node, token, retrying, attempt, failures, rescues, run_at, awaiting, has_waits,
             errors) = (
            select null::bigint, null::bigint, kind = 'retry',
                   job.attempt - (kind in ('snoozed', 'released'))::integer,
                   job.failures + (kind in ('retry', 'discarded'))::integer,
                   case kind when 'rescued' then job.rescues + 1
                             when 'released' then job.rescues else 0 end,
                   coalesce(moment + make_interval(secs => delay), job.run_at),
                   signal, job.has_waits or signal is not null,
                   case when error is null then job.errors else
                       jsonb_path_query_array(coalesce(job.errors, '[]'), '$[last - 18 to last]')
                       || (error || jsonb_build_object('attempt', job.attempt, 'at', moment))
                   end
            from jsonb_to_record(p_outcomes -> job.id::text)
                as (kind text, delay float8, signal text, error jsonb)
        )
        where id = any(p_ids)
        returning queue, priority, run_at, id, partition, rescues, awaiting,
                  p_outcomes -> id::text ->> 'kind' as kind
    )
    select array_agg((queue, priority, run_at, id, partition)::place)
               filter (where kind not in ('completed', 'cancelled', 'discarded')),
           array_agg(id) filter (where rescues >= 5),
           array_agg(id) filter (where awaiting is not null)
    into places, hopeless, parked
    from recorded;

    if places is not null then
        perform wake(places, p_notify);
    end if;
    if parked is not null then
        perform park(parked, p_notify);
    end if;
    return hopeless;
end
$$;

create function ending_of(job finished_jobs, p_outcome jsonb) returns ending
language plpgsql immutable
as $$
begin
    return (
        job.id, job.state, job.expires_at, job.uniqueness, job.join_ids, job.workflow_id,
        case when job.workflow_id is null then 0
             else coalesce(jsonb_array_length(p_outcome #> '{grow,jobs}'), 0) end,
        job.sequence, job.halts, job.waiting_for > 0, job.has_waits
    );
end
$$;

create function follow_up_of(job finished_jobs) returns jsonb
language plpgsql stable
as $$
begin
    return jsonb_build_object('meta', job.meta::text, 'partition', job.partition)
        || job.follow_up || jsonb_build_object(
            'parent_id', job.id, 'trace', job.trace, 'continue_trace', job.continue_trace,
            'args', json_build_object('ended', json_build_object(
                'id', job.id, 'worker', job.worker, 'args', job.args, 'state', job.state,
                'error', job.errors -> -1
            ))::text
        );
end
$$;

-- Moves jobs to history. Returns the follow-ups of those that did not complete.
create function end_jobs(p_ids bigint[], p_outcomes jsonb, p_notify boolean) returns jsonb
language plpgsql
as $$
declare
    moment timestamptz := clock_timestamp();
    keep jsonb := (select jsonb_object_agg(scope, moment + retention.keep) from retention);
    -- Null if any queue has a retention of its own.
    completed_until timestamptz := case
        when keep - '{completed,cancelled,discarded}'::text[] = '{}' then keep ->> 'completed'
    end;
    tied ending[];
    follow_ups jsonb;
begin
    with gone as (
        delete from live_jobs job where id = any(p_ids)
        returning
            case when workflow_id is not null then 'infinity'
                 when p_outcomes -> id::text ->> 'kind' = 'completed' and completed_until is not null
                     then completed_until
                 else kept_until(keep, p_outcomes -> id::text ->> 'kind', queue)
            end as expires_at,
            moment as finished_at, p_outcomes -> id::text ->> 'kind' as state,
            (p_outcomes -> id::text ->> 'result')::json, job.*
    ), kept as (
        insert into finished_jobs
        select * from gone where expires_at > finished_at or state <> 'completed'
    )
    select array_agg(ending_of(gone, p_outcomes -> id::text)) filter (
               where num_nonnulls(uniqueness, join_ids, workflow_id, sequence) > 0
                  or waiting_for > 0 or has_waits
           ),
           jsonb_agg(follow_up_of(gone)) filter (where follow_up is not null and state <> 'completed')
    into tied, follow_ups
    from gone;

    if tied is not null then
        perform untie(tied, p_notify);
    end if;
    return coalesce(follow_ups, '[]');
end
$$;

-- The jobs that outcomes name in Next, each tied to its `then` job if there is one.
create function successors_of(p_ids bigint[], p_outcomes jsonb) returns jsonb
language plpgsql
as $$
begin
    if not p_outcomes @? '$.*.then' then
        return (
            select coalesce(jsonb_agg(job), '[]')
            from unnest(p_ids) id, jsonb_array_elements(p_outcomes -> id::text -> 'next') job
        );
    end if;
    return (
        with parents as materialized (
            select outcome, case when outcome ? 'then' then nextval('job_ids') end as join_id
            from (select p_outcomes -> id::text as outcome from unnest(p_ids) id offset 0) outcomes
            where outcome ? 'next'
        )
        select coalesce(jsonb_agg(job), '[]')
        from parents, lateral (
            select case when join_id is null then job
                        else job || jsonb_build_object('join_ids', array[join_id]) end
            from jsonb_array_elements(outcome -> 'next') job
            union all
            select (outcome -> 'then') || jsonb_build_object(
                'id', join_id, 'waiting_for', jsonb_array_length(outcome -> 'next')
            )
            where join_id is not null
        ) successor (job)
    );
end
$$;

create function is_attachment_answer(p_answer jsonb) returns boolean
language sql immutable
return case when jsonb_typeof(p_answer) = 'object' then
    p_answer - '{refused, replies, jobs}'::text[] = '{}'
    and coalesce(jsonb_typeof(p_answer -> 'refused'), 'null') in ('array', 'null')
    and coalesce(jsonb_typeof(p_answer -> 'replies'), 'null') in ('object', 'null')
    and coalesce(jsonb_typeof(p_answer -> 'jobs'), 'null') in ('array', 'null')
else coalesce(p_answer, 'null') = 'null' end;

-- Calls each function once, with the payloads by job id that p_attached has for it. It returns
-- null or one object, since a query over its rows would be planned anew at every call.
create function apply_attachments(
    p_attached jsonb, p_lost bigint[], out replies jsonb, out jobs jsonb, out refused bigint[]
)
language plpgsql
as $$
declare
    function_name text;
    payloads jsonb;
    answer jsonb;
begin
    replies := '{}';
    jobs := '[]';
    for i in 0..jsonb_array_length(p_attached) - 1 loop
        payloads := p_attached #> array[i::text, 'payloads'];
        if p_lost is not null then
            payloads := payloads - p_lost::text[];
            continue when payloads = '{}';
        end if;
        function_name := p_attached #>> array[i::text, 'function'];
        execute format('select %I($1)', function_name) into strict answer using payloads;
        if not is_attachment_answer(answer) then
            raise invalid_parameter_value using message = format(
                '%s must return null, or an object with only "refused" (a list), '
                '"replies" (an object) and "jobs" (a list)', function_name
            );
        end if;
        replies := replies || coalesce(nullif(answer -> 'replies', 'null'), '{}');
        jobs := jobs || coalesce(nullif(answer -> 'jobs', 'null'), '[]');
        if answer @? 'strict $.refused[0]' then
            refused := refused || array(
                select id::bigint from jsonb_array_elements_text(answer -> 'refused') id
                where payloads ? id
            );
        end if;
    end loop;
end
$$;

-- Commits the outcomes whose token still holds, and no others. p_attached is a list of
-- {function, payloads}, in order of name. It is apart from the outcomes, which are read many times.
create function finish(
    p_outcomes jsonb, p_notify boolean, p_attached jsonb default null,
    p_taker taker default null, p_room jsonb default null
) returns json
language plpgsql
as $$
declare
    given bigint[] := array(select jsonb_object_keys(p_outcomes)::bigint);
    held bigint[];
    lost bigint[];
    ending bigint[];
    eventful bigint[];
    applied record;
    overruled bigint[];
    hopeless bigint[];
    replies jsonb;
    successors jsonb := '[]';
    claimed json;
begin
    -- Tests the token and not the state, which would attract a partial index.
    held := array(
        select id from live_jobs
        where id = any(given)
          and token is not distinct from (p_outcomes -> id::text ->> 'token')::bigint
        order by id
        for update
    );
    if cardinality(held) < cardinality(given) then
        lost := array(select unnest(given) except select unnest(held));
    end if;

    if p_attached is not null then
        applied := apply_attachments(p_attached, lost);
        replies := applied.replies;
        successors := applied.jobs;
        overruled := applied.refused;
    end if;
    if overruled <> '{}' then
        p_outcomes := p_outcomes || (
            select jsonb_object_agg(id, '{"kind": "cancelled", "error":
                {"type": "Refused", "message": "its outcome was no longer wanted"}}'::jsonb)
            from unnest(overruled) id
        );
    end if;

    if p_outcomes @? '$.* ? (@.kind != "completed" || exists(@.error))' then
        select array_agg(id) filter (where final),
               array_agg(id) filter (where not final or outcome ? 'error')
        into ending, eventful
        from unnest(held) id,
             lateral (select p_outcomes -> id::text as outcome offset 0) given,
             lateral (select outcome ->> 'kind' in ('completed', 'cancelled', 'discarded')) kind (final);
    else
        ending := held;
    end if;

    if eventful is not null then
        hopeless := record_attempts(eventful, p_outcomes, p_notify);
    end if;
    if hopeless is not null then
        ending := ending || hopeless;
        p_outcomes := p_outcomes || (
            select jsonb_object_agg(id, '{"kind": "discarded"}'::jsonb) from unnest(hopeless) id
        );
    end if;
    if ending <> '{}' then
        successors := successors || end_jobs(ending, p_outcomes, p_notify);
    end if;
    if p_outcomes @? '$.*.next' then
        successors := successors || successors_of(held, p_outcomes);
    end if;
    if p_outcomes @? '$.*.grow' then
        successors := successors || coalesce(growth_of(held, p_outcomes), '[]');
    end if;
    if successors <> '[]' then
        claimed := (insert_jobs(successors, p_notify, p_taker, p_room)).claimed;
    end if;

    return json_build_object(
        'lost', lost, 'cancelled', overruled, 'discarded', hopeless, 'replies', replies,
        'claimed', coalesce(claimed, '[]')
    );
end
$$;

-- A finish that gives way at once to anyone's lock, so that the node can retry it apart.
create function finish_promptly(p_outcomes jsonb, p_notify boolean, p_attached jsonb) returns json
language plpgsql
set lock_timeout = '50ms'
as $$
begin
    return finish(p_outcomes, p_notify, p_attached);
end
$$;
