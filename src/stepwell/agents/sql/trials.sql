-- Trials. Each sampled turn has a row and a job, and both go when its conversation is erased: the
-- row refers to the turn's run, and the job has that run as its subject.

create or replace function is_reply(p_message messages) returns boolean
language sql immutable
return starts_with(p_message.body::text, '{"role":"assistant"');

-- The positions of the replies that p_agent's turns have left in a run. In a run from before turns
-- had records, a reply is told from a step's message by its tokens or its calls, and its agent is
-- known only if the conversation was never handed on.
create or replace function turns_in(
    p_run runs, p_begun_by text, p_is_handed boolean, p_agent text, p_during tstzrange
) returns setof integer
language sql stable
as $$
    select position
    from (
        select position, created_at, reply, record, count(record) over () > 0 as has_records
        from messages message, readable_body(body) reply,
             json_extract_path(reply, 'marks', 'sent') record
        where conversation_id = p_run.conversation_id and run_id = p_run.id
          and position between p_run.first_position and p_run.length and is_reply(message)
    ) replies
    where created_at <@ p_during and reply -> 'partial' is null
      and p_agent = case
          when record is not null then coalesce(record ->> 'agent', p_begun_by)
          when has_records or p_is_handed then null
          when coalesce(reply #> '{marks,tokens}', reply -> 'tool_calls') is not null then p_begun_by
      end
$$;

-- Draws p_limit runs that have such turns, and then p_limit of their turns. It goes by hashes, so
-- that two trials of the same period get the same sample. No index gives runs by time, since that
-- would cost each run a write, so it reads them all. A fork's copies are in a run with no turns.
create or replace function sample_turns(
    p_agent text, p_partition text, p_since timestamptz, p_until timestamptz, p_limit integer
) returns table (run_id text, "position" integer)
language sql stable
set search_path from current
set jit = off
as $$
    with drawn as (
        select (run).id, positions
        from (
            select run.id as key, it.agent, it.handed_to is not null as is_handed
            from runs run join conversations it on it.id = run.conversation_id
            where run.turns > 0 and run.moved_at >= p_since
              and run.started_at < p_until and (it.agent = p_agent or it.handed_to is not null)
              and (p_partition is null or it.options ->> 'partition' = p_partition)
            order by hashtextextended(run.id, 0)
            offset 0
        ) candidate, lateral (
            select run, array(select turns_in(
                run, agent, is_handed, p_agent, tstzrange(p_since, greatest(p_since, p_until))
            ))
            from runs run where id = key
            offset 0
        ) found (run, positions)
        where positions <> '{}'
        limit p_limit
    )
    select id, place from drawn, unnest(positions) place
    order by hashtextextended(id, place + 1)
    limit p_limit
$$;

-- p_places has a run and a position for each job of p_jobs. It leaves out a turn whose conversation
-- is being erased, and an erasure that comes later waits for the locks here, and then looks for jobs
-- again. Returns the jobs' ids.
create or replace function begin_trial(p_trial jsonb, p_places jsonb, p_jobs jsonb, p_notify boolean)
returns bigint[]
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    trial trials := jsonb_populate_record(null::trials, p_trial);
    jobs jsonb;
begin
    insert into trials (id, sampled, compares, candidate, agent, worker, queue, budget)
    values (trial.id, jsonb_array_length(p_places), trial.compares, trial.candidate, trial.agent,
            trial.worker, trial.queue, (p_trial ->> 'budget')::json);
    insert into accounts (run_id) values (trial.id);

    with added as (
        insert into trial_turns (trial_id, number, run_id, position, job_id)
        select trial.id, number, place ->> 0, (place -> 1)::integer, nextval('job_ids')
        from jsonb_array_elements(p_places) with ordinality given (place, number)
        where exists (
            select from runs run, conversations it
            where run.id = place ->> 0 and it.id = run.conversation_id
            for key share skip locked
        )
        returning number, run_id, job_id
    )
    select jsonb_agg(
        (p_jobs -> number - 1) || jsonb_build_object('id', job_id, 'subject', run_id) order by number
    )
    into jobs from added;
    return case when jobs is null then '{}' else (insert_jobs(jobs, p_notify)).ids end;
end
$$;

create or replace function load_trial_turn(p_id text, p_number integer)
returns table (
    run text, place integer, conversation text, context text, owner text, partition text, budget text,
    agent text, first_position integer, refused integer[], unchecked integer[]
)
language sql stable
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
    select run_id, position, it.id, (as_seen_by(it, run_id)).context::text, it.owner,
           it.options ->> 'partition', trial.budget::text, trial.agent,
           run.first_position - (run.resumed is true)::integer,
           coalesce(it.refused, '{}'), coalesce(it.unchecked, '{}')
    from trial_turns turn, trials trial, runs run, conversations it
    where trial_id = p_id and turn.number = p_number and verdict is null
      and trial.id = p_id and run.id = run_id and it.id = run.conversation_id
$$;

-- A trial's job attaches the columns of its turn's row to its outcome.
create or replace function record_verdicts(p_results jsonb) returns jsonb
language plpgsql
as $$
declare
    result record;
begin
    for result in
        select given.* from jsonb_each(p_results), jsonb_to_record(value) given (
            trial_id text, number integer, verdict text, difference text, reason text, before jsonb,
            after jsonb, copies text
        )
        order by trial_id, number
    loop
        update trial_turns
        set verdict = result.verdict, difference = result.difference, reason = result.reason,
            before = result.before, after = result.after, copies = result.copies::json
        where trial_id = result.trial_id and number = result.number and verdict is null;
    end loop;
    return null;
end
$$;

-- A turn whose job has ended without a verdict counts as skipped, unless the job is retried.
create or replace function turns_of_trial(p_id text) returns setof trial_turns
language sql stable
as $$
    select trial_id, number, run_id, position, job_id,
           coalesce(verdict, case when is_live then 'pending' else 'skipped' end), difference,
           case when not is_live then 'its job was cancelled or lost' else reason end,
           before, after, copies
    from trial_turns, lateral (
        select case when verdict is null then
            (select id from live_jobs where id = job_id) is not null
        end
    ) job (is_live)
    where trial_id = p_id
$$;

create or replace function jobs_of_trial(p_id text) returns setof bigint
language sql stable
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
    select job_id from turns_of_trial(p_id) where verdict = 'pending'
$$;

-- The sum of each figure, or null for one that a turn lacks. Dollars are text, which loses no digit.
create or replace function sum_figures(p_figures jsonb[]) returns json
language sql immutable
return (
    select json_build_object(
        'dollars', case when count(dollars) = count(*) then coalesce(sum(dollars), 0)::text end,
        'seconds', case when count(seconds) = count(*) then coalesce(sum(seconds), 0) end,
        'tokens', case when count(tokens) = count(*) then coalesce(sum(tokens), 0) end
    )
    from unnest(p_figures) figures,
         jsonb_to_record(figures) figure (dollars numeric, seconds double precision, tokens bigint)
);

create or replace function show_trial(p_id text) returns text
language sql stable
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
    with turn as (select verdict, difference, reason, before, after from turns_of_trial(p_id)),
         compared as (select * from turn where verdict in ('same', 'different'))
    select json_build_object(
        'id', id, 'candidate', candidate, 'agent', agent, 'created_at', created_at,
        'verdicts', (
            select json_object_agg(verdict, count)
            from (select verdict, count(*) from turn group by 1) counted
        ),
        'differences', (
            select json_object_agg(difference, count order by count desc, difference) from (
                select difference, count(*) from turn where verdict = 'different' group by 1
            ) counted
        ),
        'uncompared', (select count(*) from turn
                       where (verdict, difference) = ('same', 'answer') and not compares),
        'problems', (
            select json_object_agg(reason, count) from (
                -- Reasons that differ only in their amounts or ids are one.
                select min(reason) || case when min(reason) < max(reason) then ', and the like' else '' end,
                       count(*)
                from turn where verdict in ('failed', 'skipped')
                group by regexp_replace(reason, '\S*\d\S*', '', 'g')
                order by 2 desc, 1 limit 5
            ) counted (reason, count)
        ),
        'before', sum_figures(array(select before from compared)),
        'after', sum_figures(array(select after from compared)),
        'spent', (
            select json_build_array(tokens, case when not exists (
                select from reservations where top_run = p_id and dollars is null
            ) then dollars::text end, turns, estimates > 0)
            from accounts where run_id = p_id
        )
    )::text
    from trials where id = p_id
$$;

create or replace function show_trial_turns(
    p_id text, p_verdict text, p_difference text, p_after integer, p_limit integer
) returns setof text
language sql stable
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
    select json_build_object(
        'number', number, 'conversation_id', conversation, 'run_id', run_id, 'position', position,
        'verdict', verdict, 'difference', difference, 'reason', reason, 'before', before,
        'after', after, 'copies', copies,
        'stored', (
            select body from messages
            where conversation_id = conversation and position = turn.position
        )
    )::text
    from (
        select *, (select conversation_id from runs where id = run_id) as conversation
        from turns_of_trial(p_id)
        where number > p_after and verdict = coalesce(p_verdict, verdict)
          and (p_difference is null or difference = p_difference)
        order by number limit p_limit
    ) turn
    order by number
$$;

create or replace function delete_trial(p_id text) returns void
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
begin
    delete from trials where id = p_id;
    if found then
        delete from accounts where run_id = p_id;
    end if;
end
$$;
