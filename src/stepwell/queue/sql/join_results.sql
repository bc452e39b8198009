-- What a `then` job reads. Each job that it was given has a row in `join_results`, which gets a copy
-- of the job's state and result in the commit that ends the job. So the row does not depend on the
-- job's retention. The rows stay while the `then` job is live or in history, where it can be retried.
--
-- The rows are locked last, after the jobs that wait.

-- Returns p_jobs and then p_then, with new ids, for insert_jobs to take in the same commit. p_then
-- waits for the others, and keeps its id if it has one.
create or replace function join_jobs(p_jobs jsonb, p_then jsonb) returns jsonb
language plpgsql
as $$
declare
    waiter_id bigint := coalesce((p_then ->> 'id')::bigint, nextval('job_ids'));
    size integer := jsonb_array_length(p_jobs);
    ids bigint[] := array(select nextval('job_ids') from generate_series(1, size));
    jobs jsonb;
begin
    with given as materialized (
        select ids[position] as id, job
        from jsonb_array_elements(p_jobs) with ordinality each (job, position)
    ), recorded as (
        insert into join_results (id, waiter, job_id, worker)
        select id, waiter_id, id, job ->> 'worker' from given
    )
    select jsonb_agg(job || jsonb_build_object('id', id, 'join_ids', array[waiter_id]) order by id)
    into jobs from given;

    return coalesce(jobs, '[]') || jsonb_build_array(
        p_then || jsonb_build_object('id', waiter_id, 'waiting_for', size, 'join_size', size)
    );
end
$$;

-- Returns the error that takes the place of a result. It has the form that result_error gives.
create or replace function result_not_stored(p_attempt integer, p_why text) returns jsonb
language sql stable
return jsonb_build_object(
    'type', 'ResultNotStored', 'message', p_why, 'attempt', p_attempt, 'at', now()
);

-- Copies the states and results of the ended jobs that a `then` job waits for, and notes the `then`
-- jobs that have ended. A job that an operator retried may end again. That ending replaces a failure,
-- but never a result.
create or replace function keep_join_results(p_endings ending[], p_outcomes jsonb) returns void
language plpgsql
as $$
declare
    joined jsonb;
    waiters ending[];
begin
    select jsonb_object_agg(id, jsonb_build_object(
               'worker', worker, 'state', state, 'error', result_error,
               'subject', case when state = 'completed' then subject end
           )) filter (where join_ids is not null and workflow_id is null),
           array_agg(job order by id) filter (where join_size is not null)
    into joined, waiters
    from unnest(p_endings) job;

    if joined is not null then
        update join_results
        set (worker, state, subject, error) = (
                select * from jsonb_to_record(joined -> job_id::text)
                    as (worker text, state text, subject text, error jsonb)
            ),
            result = (p_outcomes -> job_id::text ->> 'result')::json
        where job_id = any(array(select jsonb_object_keys(joined)::bigint))
          and state is distinct from 'completed';
    end if;
    if waiters is not null then
        insert into ended_joins (waiter, expires_at) select id, expires_at from unnest(waiters)
        on conflict (waiter) do update set expires_at = excluded.expires_at, timed_at = default;
    end if;
end
$$;

-- Makes the rows of duplicates stand for the job that holds their key, and fills them in if that job
-- has ended. Returns false if nothing is left of the holder, not even its key. The locks keep a live
-- holder from ending, and an ended one from being erased, before the rows can be seen.
create or replace function join_holder(p_duplicates bigint[], p_holder bigint, p_key bytea)
returns boolean
language plpgsql
as $$
declare
    ended finished_jobs;
begin
    loop
        perform from live_jobs where id = p_holder for no key update;
        exit when found;
        select * into ended from finished_jobs where id = p_holder for key share;
        exit when found;
        continue when exists (select from jobs where id = p_holder);  -- It moved in between.

        ended.state := coalesce(
            (select ended_as from unique_keys where key = p_key and job_id = p_holder),
            (select ended_as from unique_keys where job_id = p_holder limit 1)  -- A former key.
        );
        if ended.state is null then
            return false;
        end if;
        ended.attempt := 0;
        ended.errors := jsonb_build_array(
            result_not_stored(0, 'it had left history when its duplicate was given to Next')
        );
        exit;
    end loop;

    update join_results
    set job_id = p_holder, worker = coalesce(ended.worker, worker), state = ended.state,
        subject = case when ended.state = 'completed' then ended.subject end,
        result = ended.result, error = result_error(ended.state, ended.attempt, ended.errors)
    where id = any(p_duplicates);
    return true;
end
$$;

-- Returns one page of what p_waiter reads, in the order given.
create or replace function join_results_of(p_waiter bigint, p_after bigint, p_limit integer)
returns setof join_results
language plpgsql stable
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
set enable_sort = off
as $$
begin
    return query
    select * from join_results
    where waiter = any(array[p_waiter]) and id > p_after and state is not null
    order by waiter, id limit p_limit;
end
$$;

-- Removes up to p_limit rows of `then` jobs that have left history, and returns how much of the
-- limit it used. A job outlasts its expiry until its partition is dropped, so it is looked at again.
create or replace function prune_join_results(p_limit integer) returns integer
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    due bigint[] := array(
        select waiter from ended_joins where expires_at < now()
        order by expires_at limit p_limit for update skip locked
    );
    revived bigint[];
    in_history bigint[];
    gone bigint[];
    pruned integer;
begin
    if due = '{}' then
        return 0;
    end if;
    -- One statement, because a job may move between the two tables.
    select array(select id from live_jobs where id = any(due)),
           array(select id from finished_jobs where id = any(due))
    into revived, in_history;
    gone := array(select unnest(due) except select unnest(revived || in_history));

    update ended_joins
    set timed_at = default,
        expires_at = now() + make_interval(secs => coalesce((select width from partition_plan), 5))
    where waiter = any(in_history);
    delete from join_results where id = any(array(
        select id from join_results where waiter = any(gone) limit p_limit for update skip locked
    ));
    get diagnostics pruned = row_count;
    delete from ended_joins ended
    where waiter = any(revived || gone)
      and (waiter = any(revived)
           or (select true from join_results where waiter = ended.waiter limit 1) is null);
    return greatest(pruned, cardinality(due));
end
$$;
