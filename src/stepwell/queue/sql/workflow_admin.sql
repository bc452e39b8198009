-- Reading, cancelling, retrying and pruning whole workflows.

-- Returns a workflow's jobs. It is one statement, so it sees each job exactly once, either live or
-- ended. Deleted jobs are left out.
create or replace function members_of(
    p_workflow bigint, p_after bigint default 0, p_limit integer default null
)
returns table (
    job_id bigint, name text, callback boolean, worker text, state text, needs_success boolean,
    parent_id bigint
)
language plpgsql stable
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
begin
    return query
    select member.job_id, member.name, member.callback,
           job.worker, job.state, job.needs_success, job.parent_id
    from workflow_jobs member, lateral (
        select live.worker, state_of(live) as state, live.needs_success, live.parent_id
        from live_jobs live where id = member.job_id
        union all
        select ended.worker, ended.state, ended.needs_success, ended.parent_id
        from finished_jobs ended where id = member.job_id and expires_at = 'infinity'
        limit 1
    ) job
    where member.workflow_id = p_workflow and member.job_id > p_after
    order by member.job_id
    limit p_limit;
end
$$;

create or replace function needs_of(p_waiter bigint) returns bigint[]
language plpgsql stable
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
begin
    return array(select job_id from dependencies where waiter = p_waiter order by job_id);
end
$$;

-- upstream_jobs, in the form that nodes of the previous release read.
create or replace function upstream_of(p_id bigint, p_name text, p_after bigint, p_limit integer)
returns table (id bigint, name text, worker text, state text, result text)
language plpgsql stable
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
begin
    return query
    select job.id, job.name, job.worker, job.state, job.result::text
    from upstream_jobs(p_id, p_name, p_after, p_limit) job;
end
$$;

-- Cancels a workflow's live jobs, except its on_end callbacks. It loops to catch jobs that were
-- added in the meantime.
create or replace function cancel_workflow(p_id bigint, p_notify boolean) returns integer
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    live bigint[];
    cancelled integer := 0;
begin
    loop
        live := array(
            select job_id from members_of(p_id)
            where (needs_success or not callback) and state not in ('completed', 'cancelled', 'discarded')
        );
        exit when live = '{}';
        cancelled := cancelled + cardinality(cancel_jobs(live, p_notify));
    end loop;
    return cancelled;
end
$$;

create or replace function retry_workflow(p_id bigint, p_notify boolean) returns integer
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
begin
    perform lock_workflows(array[p_id]);
    return cardinality(retry_jobs(array(
        select job_id from members_of(p_id) where state in ('cancelled', 'discarded')
    ), p_notify));
end
$$;

-- Counts the jobs that p_waiter depends on and that are live or about to be revived (the keys of
-- p_revived).
create or replace function open_needs(p_waiter bigint, p_revived jsonb) returns integer
language plpgsql stable
as $$
begin
    return (
        select count(*) from unnest(needs_of(p_waiter)) need
        where p_revived ? need::text or (select true from live_jobs where id = need)
    );
end
$$;

-- Returns the ended jobs among p_ids that a live job of their workflow still needs, and so may not
-- be deleted. The caller has locked the workflows.
create or replace function still_needed(p_ids bigint[]) returns bigint[]
language plpgsql
as $$
begin
    return array(
        select id from finished_jobs need
        where id = any(p_ids) and expires_at = 'infinity' and (exists (
            select from live_jobs waiter
            where waiter.id = any(need.join_ids) and (waiter.needs_success or need.state = 'completed')
            offset 0
        ) or need.state = 'completed' and (
            -- Any job of the workflow may read the result of a job that has a name.
            select member.name is not null and workflow.finished_at is null
            from workflows workflow, workflow_jobs member
            where workflow.id = need.workflow_id
              and member.workflow_id = need.workflow_id and member.job_id = need.id
        ))
    );
end
$$;

-- Adds ended jobs back to their workflows' countdowns, just before retry_jobs revives them.
-- `refused` lists the jobs that were erased, or whose workflow has expired, or that need a job which
-- has been deleted, or which has failed and is not being revived. `parts` gives, for each of the
-- other jobs, how many jobs it must wait for. The caller has locked the workflows.
create or replace function reopen_workflows(p_ids bigint[], out refused bigint[], out parts jsonb)
language plpgsql
as $$
declare
    retried jsonb := occurrences(p_ids);
    revived bigint[];
    waiters bigint[];
    reopened jsonb;
begin
    with recursive member as materialized (
        select id, workflow_id, needs_success from finished_jobs
        where id = any(p_ids) and expires_at = 'infinity'
    ), blocked (id) as (
        select id from member
        where (select expires_at <= clock_timestamp() from workflows where id = workflow_id)
           or (select erased from workflow_jobs
               where workflow_id = member.workflow_id and job_id = member.id)
           or needs_success and exists (
               select from unnest(needs_of(member.id)) need
               where not coalesce(
                   (select state = 'completed' or retried ? need::text from finished_jobs
                    where id = need and expires_at = 'infinity'),
                   (select true from live_jobs where id = need),
                   false
               )
               offset 0
           )
        union
        select waiter.id from blocked, lateral (
            select id from finished_jobs
            where expires_at = 'infinity' and needs_success and retried ? id::text and id = any((
                select join_ids from finished_jobs
                where id = blocked.id and expires_at = 'infinity' and state <> 'completed'
            )::bigint[])
            offset 0
        ) waiter
    )
    select array(table blocked), array(select id from member except table blocked)
    into refused, revived;
    if revived = '{}' then
        return;
    end if;

    retried := occurrences(revived);
    select jsonb_object_agg(waiter, open_needs(waiter, retried)) into parts
    from unnest(revived) waiter;

    waiters := array(
        select unnest(join_ids) from finished_jobs where id = any(revived) and expires_at = 'infinity'
    );
    perform release_joins(occurrences(waiters, -1), false);
    -- A waiter that was released but never started must wait again. A locked waiter is skipped: it
    -- is being claimed or cancelled, and waiting for it here would break the lock order.
    update live_jobs set waiting_for = open_needs(id, retried)
    where id = any(array(
        select id from live_jobs where id = any(waiters) and waiting_for = 0 and started_at is null
        for update skip locked
    ));

    reopened := occurrences(array(
        select workflow_id from finished_jobs where id = any(revived) and expires_at = 'infinity'
    ), -1);
    perform advance_workflows(reopened);
    update workflows
    set finished_at = null, expires_at = null, ending = coalesce((
        select max(state) from members_of(workflows.id)
        where state in ('cancelled', 'discarded') and not retried ? job_id::text
    ), 'completed')
    where id = any(array(select jsonb_object_keys(reopened)::bigint));
end
$$;

-- Removes up to p_limit jobs of expired workflows, and removes each workflow after its last job.
-- Returns how much of the limit it used.
create or replace function prune_workflows(p_limit integer) returns integer
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    expired workflows;
    ids bigint[];
    allowance integer := p_limit;
begin
    for expired in
        select * from workflows where expires_at < now() limit p_limit for update skip locked
    loop
        ids := array(
            select job_id from workflow_jobs
            where workflow_id = expired.id and job_id > expired.pruned_to
            order by job_id limit allowance
        );
        delete from finished_jobs where id = any(ids) and expires_at = 'infinity';
        delete from dependencies where waiter = any(ids);
        delete from workflow_jobs
        where workflow_id = expired.id and job_id between ids[1] and ids[cardinality(ids)];
        if cardinality(ids) < allowance then
            delete from workflows where id = expired.id;
        else
            update workflows set pruned_to = ids[allowance] where id = expired.id;
        end if;
        allowance := allowance - greatest(cardinality(ids), 1);
        exit when allowance = 0;
    end loop;
    return p_limit - allowance;
end
$$;
