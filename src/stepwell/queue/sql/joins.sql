-- Joins: a job waits until a number of others have ended, each of which names it in join_ids.
--
-- If every ending updated the waiter's row, an old snapshot would keep a chain of row versions that
-- every ending had to walk. So a waiter's row changes only when the waiter is released. Until then
-- each ending only locks the row, and appends the remaining count to `countdowns`, where the newest
-- entry is read first.

-- Lowers the waiters' counts, and returns the waiters that have nothing left to wait for. p_ended
-- gives the amount to subtract for each waiter, and p_initial gives each waiter's starting count.
-- The caller has locked all the waiters.
create or replace function count_down(p_waiters bigint[], p_initial integer[], p_ended jsonb)
returns bigint[]
language plpgsql
as $$
declare
    done bigint[];
begin
    with counted as materialized (
        select id, entry,
               coalesce(remaining, initial, 0) - (p_ended -> id::text)::integer as remaining
        from unnest(p_waiters, p_initial) given (id, initial)
        left join lateral (
            select ctid as entry, remaining from countdowns where waiter = id
            order by turn desc limit 1
        ) newest on true
    ), replaced as (
        delete from countdowns
        where ctid = any(array(select entry from counted where entry is not null))
    ), appended as (
        insert into countdowns (waiter, remaining)
        select id, remaining from counted where remaining > 0
    )
    select array_agg(id) into done from counted where remaining <= 0;
    return done;
end
$$;

-- Names what a job waits for while its waiting_for is above 0.
create or replace function reason_to_wait(p_sequence text, p_workflow bigint) returns text
language sql immutable
return case when p_sequence is not null then 'sequence'
            when p_workflow is not null then 'upstream' else 'children' end;

-- Calls count_down for waiting jobs, and makes the jobs that reach zero claimable.
create or replace function release_joins(p_ended jsonb, p_notify boolean) returns void
language plpgsql
as $$
declare
    waiters bigint[] := array(select jsonb_object_keys(p_ended)::bigint);
    initial integer[];
    places place[];
begin
    select array_agg(id), array_agg(waiting_for) into waiters, initial
    from (
        select id, waiting_for from live_jobs where id = any(waiters) and waiting_for > 0
        order by id for update
    ) locked;

    waiters := count_down(waiters, initial, p_ended);
    if waiters is not null then
        with released as (
            update live_jobs
            set waiting_for = 0, run_at = greatest(run_at, clock_timestamp()),
                wait_reason = reason_to_wait(sequence, workflow_id),
                timed_at = case when run_at < clock_timestamp() then clock_timestamp() else timed_at end
            where id = any(waiters)
            returning queue, priority, run_at, id, partition
        )
        select array_agg((queue, priority, run_at, id, partition)::place) into places from released;
        perform wake(places, p_notify);
    end if;
end
$$;

-- Maps each id to the number of times that it occurs, multiplied by p_each. This is the form of
-- p_ended in count_down and release_joins.
create or replace function occurrences(p_ids bigint[], p_each integer default 1) returns jsonb
language sql immutable
begin atomic
    select jsonb_object_agg(id, total)
    from (select id, count(*) * p_each as total from unnest(p_ids) id group by id) totals;
end;

-- Each of p_waiters counts on a job that was dropped as a duplicate. Makes it wait for the job that
-- holds the key instead, which is at the same position in p_holders, unless that job has ended.
-- join_holder has locked the holders out of order, so the commit can be a deadlock's victim, and is
-- then retried.
create or replace function wait_for_holders(
    p_waiters bigint[], p_holders bigint[], p_notify boolean
) returns void
language plpgsql
as $$
declare
    live bigint[] := array(select id from live_jobs where id = any(p_holders));
    ended bigint[] := array(
        select waiter from unnest(p_waiters, p_holders) pair (waiter, holder)
        where holder <> all(live)
    );
begin
    update live_jobs job
    set join_ids = join_ids || array(
        select waiter from unnest(p_waiters, p_holders) pair (waiter, holder) where holder = job.id
    )
    where id = any(live);
    if ended <> '{}' then
        perform release_joins(occurrences(ended), p_notify);
    end if;
end
$$;

-- Updates everything that depends on the ended jobs: unique keys, sequences, waits for signals,
-- workflows and joins. It follows the lock order that finish.sql gives.
create or replace function release_dependents(p_endings ending[], p_outcomes jsonb, p_notify boolean)
returns void
language plpgsql
as $$
declare
    keyed ending;
    workflows_ended jsonb;
    in_sequence boolean;
    with_waits bigint[];
    waiters bigint[];
    joins_ended jsonb;
    in_plain_join boolean;
begin
    for keyed in
        select * from unnest(p_endings) where uniqueness is not null order by uniqueness ->> 'key'
    loop
        perform release_unique_key(keyed.id, keyed.uniqueness, keyed.state, keyed.expires_at);
    end loop;

    -- When a job adds jobs to its workflow, the new jobs replace it in each countdown.
    select bool_or(sequence is not null), array_agg(id) filter (where has_waits),
           array_agg(id) filter (where was_waiting),
           bool_or(workflow_id is null and num_nonnulls(join_ids, join_size) > 0),
           (select jsonb_object_agg(workflow_id, total) from (
               select workflow_id, sum(1 - added) as total from unnest(p_endings)
               where workflow_id is not null group by 1
           ) totals),
           (select jsonb_object_agg(waiter, total) from (
               select waiter, sum(1 - added) as total
               from unnest(p_endings), unnest(join_ids) waiter group by 1
           ) totals)
    into in_sequence, with_waits, waiters, in_plain_join, workflows_ended, joins_ended
    from unnest(p_endings);

    if workflows_ended is not null then
        perform lock_workflows(array(select jsonb_object_keys(workflows_ended)::bigint));
    end if;
    if in_sequence then
        perform end_sequence_jobs(p_endings, p_notify);
    end if;
    if with_waits is not null then
        delete from waits where job_id = any(with_waits);
    end if;
    if waiters is not null then
        delete from countdowns where waiter = any(waiters);
    end if;
    if workflows_ended is not null then
        perform spread_failures(p_endings, p_notify);
        perform advance_workflows(workflows_ended);
    end if;
    if joins_ended is not null then
        perform release_joins(joins_ended, p_notify);
    end if;
    if in_plain_join then
        perform keep_join_results(p_endings, p_outcomes);
    end if;
end
$$;
