-- Changes that apply only to what an operator was shown. Each function locks what it compares, in
-- the order that the change itself would, so nothing can move between the check and the change.

-- Locks jobs, and returns those that are no longer in the given state and attempt, as an object of
-- their present states by id. A job that is gone has null. Returns null if none has changed.
create or replace function jobs_changed_since(p_ids bigint[], p_states text[], p_attempts integer[])
returns jsonb
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    present jsonb;
begin
    perform lock_jobs(p_ids);
    perform from finished_jobs where id = any(p_ids) order by id for update;
    select jsonb_object_agg(id, jsonb_build_array(state, attempt)) into present
    from jobs where id = any(p_ids);
    return (
        select jsonb_object_agg(id, present -> id::text -> 0)
        from unnest(p_ids, p_states, p_attempts) shown (id, state, attempt)
        where present -> id::text is distinct from jsonb_build_array(state, attempt)
    );
end
$$;

-- Uses up one row of a preview: changes those of its jobs that were in one of p_states, and still
-- stand as they did. `chosen` counts the jobs that were in p_states, and is null if no row is left.
create or replace function apply_preview(
    p_id uuid, p_states text[], p_notify boolean, out changed integer, out chosen integer
)
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    part previews;
    ids bigint[];
    moved jsonb;
begin
    select * into part from previews where id = p_id order by first_job limit 1 for update;
    if not found then
        return;
    end if;
    delete from previews where id = p_id and first_job = part.first_job;

    select array_agg(job_id), array_agg(state), array_agg(attempt), count(*)
    into ids, part.states, part.attempts, chosen
    from unnest(part.job_ids, part.states, part.attempts) shown (job_id, state, attempt)
    where state = any(p_states);
    moved := jobs_changed_since(ids, part.states, part.attempts);
    ids := array(select job_id from unnest(ids) job_id where (moved ? job_id::text) is not true);
    changed := cardinality(case part.change
        when 'retry' then retry_jobs(ids, p_notify)
        when 'cancel' then cancel_jobs(ids, p_notify)
        when 'delete' then delete_jobs(ids, p_notify)
    end);
end
$$;

-- Adds up the attempts of a workflow's failed jobs, which shows a retry that has failed again.
create or replace function failed_attempts(p_workflow bigint) returns bigint
language plpgsql stable
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
begin
    return (
        select coalesce(sum(attempt), 0) from workflow_jobs member, lateral (
            select attempt from finished_jobs
            where id = member.job_id and expires_at = 'infinity' and state <> 'completed' offset 0
        ) job
        where member.workflow_id = p_workflow
    );
end
$$;

-- Locks a workflow, and tells whether it has as many cancelled and discarded jobs as were shown,
-- and has not been reopened or has not ended since. No job of it can end or be revived meanwhile.
create or replace function workflow_failed_as_shown(
    p_id bigint, p_finished_at timestamptz, p_cancelled bigint, p_discarded bigint, p_attempts bigint
) returns boolean
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
begin
    perform lock_workflows(array[p_id]);
    return exists (select from workflows where id = p_id and finished_at is not distinct from p_finished_at)
       and (p_attempts is null or p_attempts = failed_attempts(p_id))
       and (
           select count(*) filter (where state = 'cancelled') = p_cancelled
              and count(*) filter (where state = 'discarded') = p_discarded
           from members_of(p_id)
       );
end
$$;

-- Changes a queue's settings together, unless one of those in p_shown has another value now. Then
-- it returns the names of those. The settings are `paused`, `limit`, and the limits across nodes.
-- p_reset drops the overrides first.
create or replace function change_queue(
    p_queue text, p_shown jsonb, p_changes jsonb, p_reset boolean, p_notify boolean
) returns text[]
language plpgsql
set lock_timeout = 0
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    limits jsonb := p_changes - '{paused,limit}'::text[];
    present jsonb;
    moved text[];
begin
    perform lock_queue(p_queue);
    insert into queues (name) values (p_queue) on conflict do nothing;
    select coalesce(limits_of(queues), '{}') || jsonb_build_object('paused', paused, 'limit', node_limit)
    into present
    from queues where name = p_queue for update;

    select array_agg(key) into moved from jsonb_each(p_shown)
    where value <> coalesce(present -> key, 'null');
    if moved is not null then
        return moved;
    end if;

    present := present || p_changes;
    update queues set paused = (present ->> 'paused')::boolean, node_limit = (present ->> 'limit')::integer
    where name = p_queue;
    if p_reset then
        perform override_limits(p_queue, null, false);
    end if;
    if limits <> '{}' then
        perform override_limits(p_queue, limits, false);
    end if;
    if p_notify then
        perform pg_notify(channel(), 'control');
    end if;
    return null;
end
$$;
