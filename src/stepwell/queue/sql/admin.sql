-- What operators do to jobs.

-- Cancels jobs at once. An executing job loses its claim, so nothing from that attempt commits.
create or replace function cancel_jobs(
    p_ids bigint[], p_notify boolean, p_reason text default 'cancelled on request'
) returns bigint[]
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    ids bigint[];
    outcomes jsonb;
    executing boolean;
begin
    perform lock_jobs(p_ids);
    perform finish_recorded(p_ids, p_notify);  -- It is too late to cancel those jobs.
    select array_agg(id), bool_or(token is not null), jsonb_object_agg(id, jsonb_build_object(
        'token', token, 'kind', 'cancelled',
        'error', jsonb_build_object('type', 'Cancelled', 'message', p_reason)
    ))
    into ids, executing, outcomes
    from (select id, token from live_jobs where id = any(p_ids) order by id for update) locked;

    if executing then
        perform keep_heads_until_stopped(ids);
    end if;
    if ids is not null then
        perform finish(outcomes, p_notify);
    end if;
    if executing and p_notify then
        perform pg_notify(channel(), 'control');
    end if;
    return coalesce(ids, '{}');
end
$$;

-- Cancels those of the jobs that it can lock without waiting, so it may be called out of the lock
-- order. A locked job is just ending or beginning.
create or replace function cancel_unlocked_jobs(
    p_ids bigint[], p_notify boolean, p_reason text default 'cancelled on request'
) returns void
language plpgsql
as $$
begin
    if p_ids <> '{}' then
        perform cancel_jobs(
            array(select id from live_jobs where id = any(p_ids) for update skip locked),
            p_notify, p_reason
        );
    end if;
end
$$;

-- Makes jobs due now, with at least one attempt left. Jobs that are executing or waiting for other
-- jobs are left alone.
--
-- An ended job takes its unique key back. If another job holds the key, the ended job stays ended,
-- unless its rule lets two such jobs run at once anyway. A revived job also rejoins its workflow
-- and its sequence.
create or replace function retry_jobs(p_ids bigint[], p_notify boolean) returns bigint[]
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    moment timestamptz := clock_timestamp();
    joins bigint[];
    parts jsonb;
    members record;
    sequenced bigint[];
    keys text[];
    places place[];
    ids bigint[];
begin
    perform lock_jobs(p_ids);
    select array_agg(id) filter (where waiting_for > 0 and num_nonnulls(workflow_id, sequence) = 0)
    into joins
    from (
        select id, waiting_for, workflow_id, sequence from finished_jobs where id = any(p_ids)
        order by id for update
    ) job;

    if joins is not null then
        -- Lock the jobs that these waiters wait for, so that none of them can end without seeing
        -- its revived waiter.
        parts := occurrences(array(
            select unnest(join_ids) from (
                select join_ids from live_jobs where join_ids && joins order by id for update
            ) locked
        ));
    end if;

    members := reopen_workflows(p_ids);
    p_ids := array(select unnest(p_ids) except select unnest(members.refused));
    parts := coalesce(parts, '{}') || coalesce(members.parts, '{}');

    insert into unique_keys as held (key, job_id, expires_at)
    select distinct on (1) (uniqueness ->> 'key')::bytea, id,
           created_at + make_interval(secs => (uniqueness ->> 'period')::float8)
    from finished_jobs
    where id = any(p_ids) and uniqueness is not null
    order by 1, id desc
    on conflict (key) do update
    set job_id = excluded.job_id, expires_at = excluded.expires_at, ended_as = null
    where held.job_id = excluded.job_id or held.expires_at <= moment;

    with made_due as (
        update live_jobs set run_at = least(run_at, moment), timed_at = moment
        where id = any(p_ids) and coalesce(token, nullif(waiting_for, 0)) is null
        returning queue, priority, run_at, id, partition, null as sequence
    ), ended as (
        delete from finished_jobs
        where id = any(p_ids) and (
            (uniqueness -> 'states' ? 'executing') is not true
            or id = (select job_id from unique_keys where key = (uniqueness ->> 'key')::bytea)
        )
        returning *
    ), revived as (
        insert into live_jobs (
            id, run_at, max_attempts, created_at, parent_id, timeout, attempt, failures, priority,
            continue_trace, queue, worker, args, trace, follow_up, uniqueness, tags, errors,
            meta, due_at, enqueued_once, partition, weight, workflow_id, needs_success, sequence,
            wait_began_at, wait_reason,
            halts, join_size, join_ids, waiting_for, checkpoint, timed_at, unresolved, subject
        )
        select id, moment, greatest(max_attempts, failures + 1), created_at, parent_id, timeout,
               attempt, failures, priority, continue_trace, queue, worker, args, trace, follow_up,
               uniqueness, tags, errors, meta, due_at, enqueued_once, partition, weight,
               workflow_id, needs_success, sequence, finished_at, 'retry', halts, join_size,
               -- A `then` job does not wait for it again, but reads how it ends.
               case when workflow_id is not null then join_ids else join_ids[:0] end,
               coalesce((parts -> id::text)::integer, 0),
               case when state <> 'completed' then checkpoint end, moment, unresolved, subject
        from ended
        returning queue, priority, run_at, id, partition, sequence
    )
    select array_agg((queue, priority, run_at, id, partition)::place), array_agg(id),
           array_agg(id order by id) filter (where sequence is not null),
           array_agg(sequence order by id) filter (where sequence is not null)
    into places, ids, sequenced, keys
    from (table made_due union all table revived) due;

    if sequenced is not null then
        sequenced := append_to_sequences(sequenced, keys);
        update live_jobs set waiting_for = 1 where id = any(sequenced);
    end if;
    perform wake(places, p_notify);
    return coalesce(ids, '{}');
end
$$;

-- A live job is cancelled first, so that its follow-up and whatever waits for it go ahead. A job
-- stays while a live job of its workflow needs it.
create or replace function delete_jobs(p_ids bigint[], p_notify boolean) returns bigint[]
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    ids bigint[];
    waiters bigint[];
begin
    perform cancel_jobs(p_ids, p_notify);
    p_ids := array(select unnest(p_ids) except select unnest(still_needed(p_ids)));
    with deleted as (
        delete from finished_jobs where id = any(p_ids)
        returning id, join_size, (uniqueness ->> 'key')::bytea as key
    ), freed as (
        delete from unique_keys
        where key = any(array(select key from deleted where key is not null))
          and job_id = any(p_ids)
    )
    select array_agg(id), array_agg(id) filter (where join_size is not null) into ids, waiters
    from deleted;
    perform resume_sequences(ids, p_notify);
    if waiters is not null then
        delete from ended_joins where waiter = any(waiters);
        delete from join_results where waiter = any(waiters);
    end if;
    return coalesce(ids, '{}');
end
$$;

-- Locks jobs in the same order as a finish. A waiting job is locked only after the jobs, workflows
-- and sequences that can release it.
create or replace function lock_jobs(p_ids bigint[]) returns void
language plpgsql
as $$
declare
    workflow_ids bigint[];
    keys text[];
begin
    perform from live_jobs where id = any(p_ids) and waiting_for < 1 order by id for update;

    select array_agg(workflow_id) filter (where workflow_id is not null),
           array_agg(sequence) filter (where sequence is not null)
    into workflow_ids, keys
    from (
        select workflow_id, sequence from live_jobs where id = any(p_ids)
        union
        select workflow_id, sequence from finished_jobs
        where id = any(p_ids) and expires_at = 'infinity'
        union
        select null, key from turns where job_id = any(p_ids)
    ) groups;
    perform lock_workflows(workflow_ids);
    perform from sequences where key = any(keys) order by key for update;

    perform from live_jobs where id = any(p_ids) order by id for update;
end
$$;
