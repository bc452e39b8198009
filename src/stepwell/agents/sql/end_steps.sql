-- The step with on="end". An agent has one for as long as the worker AGENT.on_end is published, so
-- it does not matter whose code began a run, or whose ends it.

-- Returns, in a list, the end step's job for a run that is ending. The step is that of the agent
-- which has the conversation now, or else that of the agent which began it. The job inherits the
-- meta and the trace of p_last_job, as a follow-up would, or those of a queued run's root job.
create or replace function end_step_of(p_run runs, p_last_job bigint) returns jsonb
language plpgsql stable
as $$
declare
    job jsonb;
    last_job jsonb;
begin
    select (definition -> 'options') || coalesce(options, '{}') || jsonb_build_object('worker', name)
    into job
    from conversations, lateral (
        select name, definition from published_workers where name = (handed_to ->> 'agent') || '.on_end'
        union all
        select name, definition from published_workers where name = agent || '.on_end'
        limit 1
    ) step
    where id = p_run.conversation_id;
    if not found then
        return '[]';
    end if;

    last_job := coalesce(p_run.root_job, (
        select jsonb_build_object('meta', meta::text, 'trace', trace, 'continue_trace', continue_trace)
        from live_jobs where id = p_last_job
    ));
    return jsonb_build_array(
        jsonb_build_object('meta', last_job -> 'meta') || job || jsonb_build_object(
            'args', jsonb_build_object('run', p_run.id)::text, 'subject', p_run.id,
            'parent_id', p_last_job,
            'trace', last_job -> 'trace', 'continue_trace', last_job -> 'continue_trace'
        )
    );
end
$$;

create or replace function has_live_end_step(p_runs text[]) returns boolean
language plpgsql stable
as $$
begin
    return exists (select from live_jobs where subject = any(p_runs) and worker like '%.on\_end');
end
$$;

-- Whether the end step p_worker is published although no registered node has it.
create or replace function is_end_step_missing(p_worker text) returns boolean
language plpgsql stable
set search_path from current
as $$
begin
    if not exists (select from published_workers where name = p_worker) then
        return false;
    end if;
    return not exists (select from nodes where p_worker = any(workers));
end
$$;

-- Cancels up to p_limit jobs of an end step that no node has, and returns how many. Once none is
-- left it withdraws the step, so a node that dies midway leaves the rest for another to find.
create or replace function withdraw_end_step(p_worker text, p_limit integer, p_notify boolean)
returns integer
language plpgsql
set search_path from current
as $$
declare
    job_ids bigint[];
begin
    if exists (select from nodes where p_worker = any(workers)) then
        return 0;
    end if;
    job_ids := array(
        select id from live_jobs where worker = p_worker and subject is not null limit p_limit
    );
    perform cancel_jobs(job_ids, p_notify, p_worker || ' no longer exists');
    if cardinality(job_ids) < p_limit then
        delete from published_workers where name = p_worker;
    end if;
    return cardinality(job_ids);
end
$$;

-- An attachment. It stores the calls that end steps could not store at once.
create or replace function count_end_steps(p_counts jsonb) returns jsonb
language plpgsql
as $$
declare
    counted jsonb;
begin
    for counted in select value from jsonb_each(p_counts) order by value ->> 'run' collate "C" loop
        perform insert_model_calls(counted ->> 'run', counted -> 'calls');
    end loop;
    return null;
end
$$;
