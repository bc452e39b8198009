-- Finishing: every attempt's outcome and every ending goes through finish.
--
-- Outcomes are a JSON object keyed by job id, so rows are addressed by id = any(...) and nothing is
-- joined. Locks are always taken in this order: the jobs by id, the rows that attachments lock,
-- signals, unique keys, workflows, sequences, and then the jobs that wait for any of these. Each
-- stage is a separate statement, so that its snapshot is newer than the lock waits before it.
--
-- Each execution of a statement sets up all of its expressions, even the unused ones. So logic that
-- few jobs need is kept in separate functions.

create or replace function kept_until(by_scope jsonb, state text, queue text) returns timestamptz
language sql stable
return coalesce(by_scope ->> (state || ' ' || queue), by_scope ->> state)::timestamptz;

-- Records errors, and requeues the jobs that will run again. Returns the ids of the jobs that have
-- been rescued too often and must be discarded.
create or replace function record_attempts(p_ids bigint[], p_outcomes jsonb, p_notify boolean)
returns bigint[]
language plpgsql
as $$
declare
    moment timestamptz := clock_timestamp();
    places place[];
    rescued_too_often bigint[];
    parked bigint[];
begin
    with recorded as (
        update live_jobs job
        set (node, token, retrying, attempt, failures, rescues, run_at, timed_at, awaiting,
             has_waits, wait_began_at, wait_reason, errors) = (
            select null::bigint, null::bigint, kind = 'retry',
                   job.attempt - (kind in ('snoozed', 'released'))::integer,
                   job.failures + (kind in ('retry', 'discarded'))::integer,
                   case kind when 'rescued' then job.rescues + 1
                             when 'released' then job.rescues else 0 end,
                   coalesce(moment + make_interval(secs => delay), job.run_at),
                   case when delay is null and kind <> 'released' then job.timed_at else moment end,
                   signal, job.has_waits or signal is not null,
                   -- A job that is cancelled while it waits keeps the record of that wait.
                   case when job.token is null then job.wait_began_at else moment end,
                   case when job.token is null then job.wait_reason else coalesce(reason, kind) end,
                   case when error is null then job.errors else
                       jsonb_path_query_array(coalesce(job.errors, '[]'), '$[last - 18 to last]')
                       || (error || jsonb_build_object('attempt', job.attempt, 'at', moment))
                   end
            from jsonb_to_record(p_outcomes -> job.id::text)
                as (kind text, delay float8, signal text, reason text, error jsonb)
        )
        where id = any(p_ids)
        returning queue, priority, run_at, id, partition, rescues, awaiting,
                  p_outcomes -> id::text ->> 'kind' as kind
    )
    select array_agg((queue, priority, run_at, id, partition)::place)
               filter (where kind not in ('completed', 'cancelled', 'discarded')),
           array_agg(id) filter (where rescues >= 5),
           array_agg(id) filter (where awaiting is not null)
    into places, rescued_too_often, parked
    from recorded;

    if places is not null then
        perform wake(places, p_notify);
    end if;
    if parked is not null then
        perform park(parked, p_notify);
    end if;
    return rescued_too_often;
end
$$;

-- Returns how many jobs an outcome adds to its job's workflow.
create or replace function added_to(p_workflow bigint, p_outcome jsonb) returns integer
language plpgsql immutable
as $$
begin
    return case when p_workflow is null then 0
                else coalesce(jsonb_array_length(p_outcome #> '{grow,jobs}'), 0) end;
end
$$;

create or replace function follow_up_of(job live_jobs, p_state text) returns jsonb
language plpgsql stable
as $$
begin
    return jsonb_build_object('meta', job.meta::text, 'partition', job.partition)
        || job.follow_up || jsonb_build_object(
            'parent_id', job.id, 'subject', job.subject,
            'trace', job.trace, 'continue_trace', job.continue_trace,
            'args', json_build_object('ended', json_build_object(
                'id', job.id, 'worker', job.worker, 'args', job.args, 'state', p_state,
                'error', job.errors -> -1
            ))::text
        );
end
$$;

-- Moves jobs to history. Returns the follow-ups of the jobs that did not complete.
create or replace function end_jobs(p_ids bigint[], p_outcomes jsonb, p_notify boolean)
returns jsonb
language plpgsql
as $$
declare
    moment timestamptz := clock_timestamp();
    keep jsonb := (select jsonb_object_agg(scope, moment + retention.keep) from retention);
    -- This is null if any queue has a retention of its own.
    completed_until timestamptz := case
        when keep - '{completed,cancelled,discarded}'::text[] = '{}' then keep ->> 'completed'
    end;
    with_dependents ending[];
    to_stop jsonb;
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
            (p_outcomes -> id::text ->> 'result')::json as result,
            case when follow_up is not null and p_outcomes -> id::text ->> 'kind' <> 'completed'
                 then follow_up_of(job, p_outcomes -> id::text ->> 'kind')
            end as follow_up_job,
            job.*
    ), kept as (
        insert into finished_jobs (
            expires_at, finished_at, state, result, id, run_at, created_at, started_at, due_at,
            node, token, parent_id, workflow_id, timeout, weight, attempt, failures, max_attempts,
            waiting_for, priority, rescues, retrying, continue_trace, has_waits, needs_success,
            halts, queue, worker, args, partition, awaiting, sequence, join_ids, trace, follow_up,
            uniqueness, tags, meta, errors, enqueued_once, checkpoint, progress, timed_at,
            wait_began_at, wait_reason, join_size, unresolved, subject, on_cancel
        )
        select
            expires_at, finished_at, state, result, id, run_at, created_at, started_at, due_at,
            node, token, parent_id, workflow_id, timeout, weight, attempt, failures, max_attempts,
            waiting_for, priority, rescues, retrying, continue_trace, has_waits, needs_success,
            halts, queue, worker, args, partition, awaiting, sequence, join_ids, trace, follow_up,
            uniqueness, tags, meta, errors, enqueued_once, checkpoint, progress, timed_at,
            wait_began_at, wait_reason, join_size, unresolved, subject, on_cancel
        from gone where expires_at > finished_at or state <> 'completed'
    )
    select array_agg((
               id, state, expires_at, uniqueness, join_ids, workflow_id,
               added_to(workflow_id, p_outcomes -> id::text),
               sequence, halts, waiting_for > 0, has_waits,
               worker, subject, result_error(state, attempt, errors), join_size
           )::ending) filter (
               where num_nonnulls(uniqueness, join_ids, workflow_id, sequence, join_size) > 0
                  or waiting_for > 0 or has_waits
           ),
           jsonb_agg(follow_up_job) filter (where follow_up_job is not null),
           jsonb_object_agg(subject, on_cancel)
               filter (where on_cancel is not null and state <> 'completed')
    into with_dependents, follow_ups, to_stop
    from gone;

    if to_stop is not null then
        perform stop_subjects(to_stop, p_notify);
    end if;
    if with_dependents is not null then
        perform release_dependents(with_dependents, p_outcomes, p_notify);
    end if;
    return coalesce(follow_ups, '[]');
end
$$;

-- Returns the jobs that outcomes enqueue with Next. If an outcome has a `then` job, that job is
-- returned too, and waits for the outcome's other jobs.
create or replace function successors_of(p_ids bigint[], p_outcomes jsonb) returns jsonb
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
        select coalesce(jsonb_agg(job), '[]')
        from (select p_outcomes -> id::text as outcome from unnest(p_ids) id offset 0) outcomes,
             jsonb_array_elements(case
                 when outcome ? 'then' then join_jobs(outcome -> 'next', outcome -> 'then')
                 else outcome -> 'next'
             end) job
    );
end
$$;

-- Commits the outcomes whose token still holds, and no others. p_attached is a list of {function,
-- payloads}, sorted by function name. It is a separate parameter because p_outcomes is read many
-- times.
create or replace function finish(
    p_outcomes jsonb, p_notify boolean, p_attached jsonb default null,
    p_claimant claimant default null, p_free_slots jsonb default null
) returns json
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    given bigint[] := array(select jsonb_object_keys(p_outcomes)::bigint);
    held bigint[];
    lost bigint[];
    eventful boolean := p_outcomes @? '$.* ? (@.kind != "completed" || exists(@.error))';
    completed_anyway bigint[];
    discarded_anyway bigint[];
    ending_ids bigint[];
    to_record bigint[];
    applied record;
    refused_ids bigint[];
    rescued_too_often bigint[];
    replies jsonb;
    successors jsonb := '[]';
    claimed json;
begin
    -- A condition such as `token is null` would lead the planner to a partial index.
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
    if eventful then
        select * into completed_anyway, discarded_anyway, replies from finish_recorded(held, p_notify);
        if completed_anyway || discarded_anyway is not null then
            held := array(select unnest(held) except select unnest(completed_anyway || discarded_anyway));
        end if;
    end if;

    if p_attached is not null then
        applied := apply_attachments(p_attached, lost);
        replies := coalesce(replies || applied.replies, applied.replies);
        successors := applied.jobs;
        refused_ids := applied.refused;
    end if;
    if refused_ids <> '{}' then
        p_outcomes := p_outcomes || (
            select jsonb_object_agg(id, '{"kind": "cancelled", "error":
                {"type": "Refused", "message": "its outcome was no longer wanted"}}'::jsonb)
            from unnest(refused_ids) id
        );
    end if;

    if eventful or refused_ids <> '{}' then
        select array_agg(id) filter (where final),
               array_agg(id) filter (where not final or outcome ? 'error')
        into ending_ids, to_record
        from unnest(held) id,
             lateral (select p_outcomes -> id::text as outcome offset 0) given,
             lateral (select outcome ->> 'kind' in ('completed', 'cancelled', 'discarded')) kind (final);
    else
        ending_ids := held;
    end if;

    if to_record is not null then
        rescued_too_often := record_attempts(to_record, p_outcomes, p_notify);
    end if;
    if rescued_too_often is not null then
        ending_ids := ending_ids || rescued_too_often;
        p_outcomes := p_outcomes || (
            select jsonb_object_agg(id, '{"kind": "discarded"}'::jsonb)
            from unnest(rescued_too_often) id
        );
    end if;
    if ending_ids <> '{}' then
        successors := successors || end_jobs(ending_ids, p_outcomes, p_notify);
    end if;
    if p_outcomes @? '$.*.next' then
        successors := successors || successors_of(held, p_outcomes);
    end if;
    if p_outcomes @? '$.*.grow' then
        successors := successors || coalesce(growth_of(held, p_outcomes), '[]');
    end if;
    if successors <> '[]' then
        claimed := (insert_jobs(successors, p_notify, p_claimant, p_free_slots)).claimed;
    end if;

    return json_build_object(
        'lost', lost, 'cancelled', refused_ids, 'discarded', rescued_too_often || discarded_anyway,
        'completed', completed_anyway, 'replies', replies, 'claimed', coalesce(claimed, '[]')
    );
end
$$;

-- Calls finish, but fails almost at once on another transaction's lock, so that the node can retry
-- the blocked outcomes separately.
create or replace function finish_promptly(p_outcomes jsonb, p_notify boolean, p_attached jsonb)
returns json
language plpgsql
set lock_timeout = '50ms'
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
begin
    return finish(p_outcomes, p_notify, p_attached);
end
$$;
