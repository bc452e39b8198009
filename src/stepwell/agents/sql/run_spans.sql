-- A run's span. The first node to trace one of the run's jobs stores the span's ids. The commit that
-- ends the run adds a row to ended_spans, and the node that deletes that row exports the span.

-- When the run's span starts. That is before the run begins if it was queued behind another run.
create or replace function span_start(p_run runs) returns timestamptz
language plpgsql stable
as $$
begin
    return case when p_run.started_at is null or p_run.created_at < (
        select finished_at from runs
        where conversation_id = p_run.conversation_id and number < p_run.number
          and started_at is not null
        order by number desc limit 1
    ) then p_run.created_at else p_run.started_at end;
end
$$;

-- What a run has been charged, or null if it is not counted or a call had no known price.
create or replace function dollars_spent(p_run runs) returns numeric
language plpgsql stable
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    account accounts;
begin
    if p_run.budget is null then
        return null;
    end if;
    select * into account from accounts where run_id = p_run.id;
    return case when not found then 0 when not exists (
        select from reservations
        where top_run = p_run.budget -> 0 ->> 'run' and p_run.id = any(runs) and dollars is null
    ) then account.dollars end;
end
$$;

-- Leaves an ended run's span for a node to take. The caller has locked the run.
create or replace function end_run_span(p_run runs) returns void
language plpgsql
as $$
begin
    insert into ended_spans (run_id, span)
    select p_run.id, jsonb_build_object(
        'trace', p_run.trace, 'begun', p_run.span,
        'summary', describe_run(p_run) - '{detail,continued_by}'::text[],
        'last_agent', coalesce(handed_to ->> 'agent', agent), 'dollars', dollars_spent(p_run),
        'finished_at', p_run.finished_at,
        'queued', date_part('epoch', coalesce(p_run.started_at, p_run.finished_at) - span_start(p_run))
    )
    from conversations where id = p_run.conversation_id
    on conflict (run_id) do update set span = excluded.span;
end
$$;

-- A run that is cancelled while it is queued has no job to begin its span, so this asks a node to.
-- It asks only if the run ahead is traced, since otherwise no node may ever take the row.
create or replace function ask_for_run_span(p_run runs) returns void
language plpgsql
as $$
begin
    insert into ended_spans (run_id, span)
    select p_run.id, jsonb_build_object(
        'last_agent', coalesce(handed_to ->> 'agent', agent), 'caller', p_run.root_job -> 'trace',
        'continues', coalesce(p_run.root_job -> 'continue_trace', 'false')
    )
    from conversations
    where id = p_run.conversation_id and (select span is not null from runs where id = active_run);
end
$$;

-- Stores spans, given by run id, for the runs that have none yet, and returns each run's stored span.
-- Without p_wait it leaves out a run that is locked. p_now is the node's clock in nanoseconds. It is
-- stored beside the database's, so that the span can start by the clock that times its children.
create or replace function begin_run_spans(p_spans jsonb, p_now bigint, p_wait boolean) returns jsonb
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    wanted text;
    given jsonb;
    run runs;
    traces jsonb := '{}';
begin
    for wanted, given in select * from jsonb_each(p_spans) loop
        if p_wait then
            select * into run from runs where id = wanted for no key update;
        else
            select * into run from runs where id = wanted for no key update skip locked;
        end if;
        continue when not found;

        if run.trace is null then
            update runs
            set trace = given ->> 'trace', span = given - 'trace' || jsonb_build_object(
                'start', least(span_start(run), statement_timestamp()),
                'database_time', statement_timestamp(), 'node_time', p_now
            )
            where id = wanted
            returning * into run;
            if run.finished_at is not null then
                perform end_run_span(run);
            end if;
        end if;
        traces := traces || jsonb_build_object(wanted, run.trace);
    end loop;
    return traces;
end
$$;

-- Deletes and returns the spans of ended runs, so each is given out at most once.
create or replace function take_ended_spans(p_limit integer) returns setof text
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
begin
    return query
    delete from ended_spans ended
    where id = any(array(select id from ended_spans order by id limit p_limit for update skip locked))
    returning (ended.span || jsonb_build_object(
        'run', run_id,
        'ago', date_part('epoch', clock_timestamp() - (ended.span ->> 'finished_at')::timestamptz),
        'partition', (
            select options -> 'partition' from conversations
            where id = (select conversation_id from runs where id = ended.run_id)
        )
    ))::text;
end
$$;
