-- Workflows: named sets of jobs and the joins between them. A batch is a workflow whose only joins
-- are its callbacks. Whenever a job of a workflow ends, the workflow's row is locked, but the row
-- is rarely written.

create or replace function lock_workflows(p_ids bigint[]) returns void
language plpgsql
as $$
begin
    perform from workflows where id = any(p_ids) order by id for update;
end
$$;

-- Subtracts ended jobs from their workflows' countdowns, and finishes the workflows that have no
-- live job left.
create or replace function advance_workflows(p_ended jsonb) returns void
language plpgsql
as $$
declare
    moment timestamptz := clock_timestamp();
    done bigint[] := count_down(array(select jsonb_object_keys(p_ended)::bigint), null, p_ended);
begin
    if done is not null then
        update workflows
        set finished_at = moment,
            expires_at = moment + (select keep from retention where scope = ending)
        where id = any(done);
    end if;
end
$$;

-- Returns those of p_waiters that need their dependencies to complete, and the jobs that need those
-- in turn, at every depth. Returns null if there are none.
create or replace function dependants(p_waiters bigint[]) returns bigint[]
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
begin
    return (
        with recursive reached (id, join_ids) as (
            select null::bigint, p_waiters
            union
            select waiter.id, waiter.join_ids from reached, lateral (
                select id, join_ids from live_jobs
                where id = any(reached.join_ids) and needs_success and waiting_for > 0
                offset 0
            ) waiter
        )
        select array_agg(id) from reached where id is not null
    );
end
$$;

-- Records cancelled and discarded jobs in their workflow's `ending`, and cancels every job that
-- needed them to complete. It first finds the dependents at every depth, so that the cancel has no
-- failures left to spread.
create or replace function spread_failures(p_endings ending[], p_notify boolean) returns void
language plpgsql
as $$
declare
    failed ending[] := array(
        select job from unnest(p_endings) job
        where job.workflow_id is not null and job.state <> 'completed'
    );
    to_cancel bigint[];
begin
    if failed = '{}' then
        return;
    end if;

    update workflows set ending = 'discarded'
    where id = any(array(select workflow_id from unnest(failed) where state = 'discarded'))
      and ending <> 'discarded';
    update workflows set ending = 'cancelled'
    where id = any(array(select workflow_id from unnest(failed))) and ending = 'completed';

    to_cancel := dependants(array(select unnest(join_ids) from unnest(failed)));
    if to_cancel is not null then
        perform cancel_jobs(to_cancel, p_notify, 'a job that it depends on did not complete');
    end if;
end
$$;

-- Records jobs as members of a workflow, and returns them in the form that insert_jobs takes. A
-- job's `feeds` lists the positions in p_jobs of the jobs that wait for it. The jobs in p_join_ids
-- wait for all of the new jobs.
create or replace function add_to_workflow(p_workflow bigint, p_jobs jsonb, p_join_ids bigint[])
returns jsonb
language plpgsql
as $$
declare
    ids bigint[] := array(
        select nextval('job_ids') from generate_series(1, jsonb_array_length(p_jobs))
    );
    jobs jsonb;
    taken text;
begin
    -- This limit is checked here because only the database knows how many jobs wait for the job
    -- that returned Grow.
    if cardinality(ids)::bigint * cardinality(p_join_ids) > 500000 then
        raise invalid_parameter_value using message = format(
            'stepwell: %s jobs would each wait for %s more, past the limit of 500,000 '
            'dependencies: put one job between them', cardinality(p_join_ids), cardinality(ids)
        );
    end if;

    with given as materialized (
        select ids[position] as id, job, nullif(p_join_ids || array(
            select ids[fed::integer + 1] from jsonb_array_elements(job -> 'feeds') fed
        ), '{}') as join_ids
        from jsonb_array_elements(p_jobs) with ordinality each (job, position)
    ), named as (
        insert into workflow_jobs (workflow_id, job_id, callback, name)
        select p_workflow, id, job ? 'callback', job ->> 'name' from given
        on conflict do nothing
        returning job_id
    ), joined as (
        insert into dependencies (waiter, job_id)
        select waiter, id from given, unnest(join_ids) waiter
    )
    select coalesce(jsonb_agg(job || jsonb_build_object(
               'id', id, 'workflow_id', p_workflow, 'join_ids', join_ids
           )), '[]'),
           (select p_jobs -> (array_position(ids, left_out) - 1) ->> 'name' from (
               select unnest(ids) except select job_id from named limit 1
           ) refused (left_out))
    into jobs, taken
    from given;

    if taken is not null then
        raise unique_violation using message = format(
            'stepwell: workflow %s has a job named "%s" already', p_workflow, taken
        );
    end if;
    return jobs;
end
$$;

create or replace function open_workflow(p_graph jsonb, out workflow_id bigint, out jobs jsonb)
language plpgsql
as $$
begin
    workflow_id := nextval('job_ids');
    insert into workflows (id, name) values (workflow_id, p_graph ->> 'name');
    jobs := add_to_workflow(workflow_id, p_graph -> 'jobs', null);
    perform advance_workflows(jsonb_build_object(workflow_id, -jsonb_array_length(jobs)));
end
$$;

-- The entry point for clients. p_graph is UTF-8 bytes, because the caller's connection may have any
-- encoding.
create or replace function enqueue_workflow(p_graph bytea, p_notify boolean) returns text
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    opened record := open_workflow(convert_from(p_graph, 'UTF8')::jsonb);
begin
    return json_build_array(opened.workflow_id, (insert_jobs(opened.jobs, p_notify)).ids);
end
$$;

-- Returns the jobs that outcomes add with Grow. release_dependents has already added them to the
-- countdowns. If the job that returned Grow is in no workflow, a new workflow is started.
create or replace function growth_of(p_ids bigint[], p_outcomes jsonb) returns jsonb
language plpgsql
as $$
begin
    return (
        select jsonb_path_query_array(jsonb_agg(case
            when workflow_id is null then (open_workflow(graph)).jobs
            else add_to_workflow(workflow_id, graph -> 'jobs', join_ids)
        end), '$[*][*]')
        from (
            select id, p_outcomes #> array[id::text, 'grow'] as graph from unnest(p_ids) id offset 0
        ) grown
        left join lateral (
            select workflow_id, join_ids from finished_jobs
            where id = grown.id and expires_at = 'infinity' limit 1
        ) parent on true
        where graph is not null
    );
end
$$;
