-- How a run begins, advances and ends.

-- Begins the first queued run after p_after, if there is one, and returns its root job in a list.
create or replace function begin_next_run(p_conversation text, p_after bigint) returns jsonb
language plpgsql
as $$
declare
    run runs;
    root jsonb;
    shared jsonb;
    root_id bigint;
    start integer;
    has_contexts boolean;
begin
    select * into run from runs
    where conversation_id = p_conversation and number > p_after and state = 'queued'
    order by number
    limit 1;

    update conversations set active_run = run.id, stopped_as = null where id = p_conversation
    returning handed_to -> case when run.root_job ? 'at_turn' then 'turn' else 'root' end,
              options, context_changes into root, shared, has_contexts;
    if has_contexts then
        perform adopt_contexts(p_conversation, p_after, run.number);
    end if;
    if run.id is null then
        return '[]';
    elsif run.steers then
        perform dismiss_end_waits(run.id, false);
    end if;

    -- After a hand-off, the new agent defines the root job, but the sender's trace is kept.
    root := case when root is null then run.root_job else
        (run.root_job - '{queue,priority,timeout,delay,tags}'::text[]) || root || jsonb_build_object(
            'args', ((root ->> 'args')::jsonb || jsonb_build_object('run', run.id))::text
        )
    end;
    root_id := nextval('job_ids');
    start := (select coalesce(max(position) + 1, 0) from messages
              where conversation_id = p_conversation);
    if run.prompt is not null then
        insert into messages (conversation_id, position, run_id, body)
        values (p_conversation, start, run.id, run.prompt);
    end if;

    update runs
    set state = 'running', prompt = null, root_job = null, awaiting = array[root_id],
        first_position = start, length = start + (run.prompt is not null)::integer,
        guarded = is_guarded(root),
        started_at = clock_timestamp(), moved_at = clock_timestamp()
    where id = run.id;
    return jsonb_build_array(
        root || coalesce(shared, '{}') || jsonb_build_object('id', root_id, 'subject', run.id)
    );
end
$$;

create or replace function add_usage(total bigint[], more bigint[]) returns bigint[]
language plpgsql immutable
as $$
begin
    for i in 1..coalesce(cardinality(more), 0) loop
        total[i] := coalesce(total[i], 0) + more[i];
    end loop;
    return total;
end
$$;

create or replace function describe_run(run runs) returns jsonb
language sql stable
return jsonb_build_object(
    'state', run.state, 'reason', run.reason, 'detail', run.detail, 'turns', run.turns,
    'continued_by', run.continued_by, 'has_error', run.error is not null,
    'has_span', run.span is not null,
    'seconds', date_part('epoch', run.finished_at - run.started_at), 'usage', run.usage
);

-- The result of a call that was cancelled with its run. Its position says which call it answers.
-- The JSON is joined as text, since jsonb refuses some strings that arguments may hold.
create or replace function cancelled_result(p_more_text text, p_edited_arguments json) returns json
language sql stable
return format(
    '{"role":"tool","text":%s,"is_error":true%s}',
    to_json('Error: cancelled before it had a result.' || p_more_text),
    ',"marks":{"edited_arguments":' || p_edited_arguments::text || '}'
)::json;

-- Ends the running run, gives every open tool call a result, and begins the next run. Returns
-- the jobs to insert: the next run's root job and the end step, where there are such.
create or replace function end_run(
    p_run text, p_ending jsonb, p_notify boolean, out summary jsonb, out new_jobs jsonb
)
language plpgsql
as $$
declare
    run runs;
begin
    update runs
    set state = p_ending ->> 'state', output = (p_ending ->> 'output')::json,
        reason = p_ending ->> 'reason', detail = p_ending ->> 'detail',
        error = (p_ending ->> 'error')::json, finished_at = clock_timestamp()
    where id = p_run
    returning * into run;

    if run.resumed or (run.turns = 0 and run.guarded is not false) then
        perform record_verdict(run);
    end if;
    if p_ending ? 'release' then
        update messages set withheld = false
        where conversation_id = run.conversation_id and position = (p_ending -> 'release')::integer
          and withheld;
    end if;
    if run.state = 'cancelled' then
        insert into messages (conversation_id, position, run_id, body)
        select run.conversation_id, position, run.id, cancelled_result('', null)
        from generate_series(run.first_position, run.length - 1) position
        on conflict do nothing;
        perform keep_draft(run);
    elsif run.state <> 'completed' then
        delete from drafts where conversation_id = run.conversation_id;
    end if;
    new_jobs := begin_next_run(run.conversation_id, run.number)
        || end_step_of(run, coalesce((p_ending ->> 'job')::bigint, run.awaiting[1]));

    if run.state = 'continued' then
        -- The run that this run gave way to may have been cancelled just now.
        update runs
        set (continued_by, state, reason) = (
            select active_run, case when active_run is null then 'cancelled' else 'continued' end,
                   case when active_run is null then 'cancelled' end
            from conversations where id = run.conversation_id
        )
        where id = p_run
        returning * into run;
    end if;
    if run.state in ('failed', 'cancelled') then
        perform mark_stop(run);
    end if;
    if run.job_id is not null then
        perform wake_run_job(run, p_notify);
    elsif run.parent_job is not null then
        perform wake_waiter('child', run.parent_job, p_notify);
    end if;
    if run.span is not null then
        perform end_run_span(run);
    end if;
    summary := describe_run(run);
end
$$;

-- Every step attaches its transition to its job's outcome. The commit of the outcomes passes the
-- transitions here, keyed by job id. A transition applies only if its run awaits that step. Its
-- next jobs are enqueued only if the run awaits no other step, so the last of several parallel tool
-- calls starts the next turn.
--
-- A transition has these fields. All but `locks` are attributes of the type run_transition.
--   run, conversation, step   the run, its conversation, and the id of the job that the run awaits
--   messages, at, withheld    the new messages, the first one's position, and whether to hide them
--   guarded                   whether the run's message has yet to pass its steps, if that is news
--   error                     the exception behind a tool's result
--   length, turns, usage      the transcript's new length, the turns so far, and the tokens to add
--   calls                     the calls to store in model_calls, which add their own tokens
--   entries                   the calls that are yet to be entered in the ledger
--   uncapped                  the tenant, if the node knows of no cap on it
--   next, ending              the jobs to enqueue, or else how the run ends
--   children                  the jobs that the one job in `next` is to wait for
--   setup, setup_hash         the prompt snapshot, if the run has none yet
--   request, request_hash     the turn's request, if the conversation has yet to store that
--   drafted, hand_to          whether a draft is to be deleted; the recipient of a hand-off
--   locks                     the conversation's id, if the transition has to lock it
--
-- It returns the jobs for the finish to insert, and the ids of the steps that it has refused.
create or replace function advance_runs(p_transitions jsonb) returns jsonb
language plpgsql
as $$
declare
    job_id text;
    transition run_transition;
    next_ids bigint[];
    next_jobs jsonb[];
    was_last boolean;
    must_queue boolean;
    appended new_message[];
    endings jsonb[];
    entries jsonb[];
    refused text[];
    replies jsonb;
    jobs jsonb[];
begin
    -- Only an ending or a hand-off locks its conversation, so the open transaction of a `send`
    -- blocks no other step.
    if p_transitions @? '$.*.locks' then
        perform from conversations
        where id = any(array(select jsonb_path_query(p_transitions, '$.*.locks') #>> '{}'))
        order by id
        for no key update;
    end if;

    -- Go in order of run id, because each update takes its run's lock.
    foreach job_id in array array(
        select key from jsonb_object_keys(p_transitions) key
        order by p_transitions #>> array[key, 'run'] collate "C"
    ) loop
        transition := jsonb_populate_record(null::run_transition, p_transitions -> job_id);
        next_ids := '{}';
        for i in 1..cardinality(transition.next) loop
            next_ids[i] := nextval('job_ids');
        end loop;

        loop
            update runs
            set awaiting = case when awaiting = array[transition.step] and calls_left is null
                                then next_ids else array_remove(awaiting, transition.step) end,
                length = transition.length, turns = transition.turns,
                setup = coalesce(setup, transition.setup_hash), moved_at = now(),
                guarded = coalesce(transition.guarded, guarded),
                usage = case when transition.usage is null then usage
                             else add_usage(usage, transition.usage) end
            -- Test finished_at and not state, or the planner might use the partial index on state.
            where id = transition.run and finished_at is null and transition.step = any(awaiting)
            returning awaiting = next_ids, steered into was_last, must_queue;
            exit when found;
            exit when not take_call_back(transition.run, transition.step);
        end loop;
        if was_last is null then
            refused := refused || job_id;
            continue;
        end if;

        if transition.drafted then
            delete from drafts where conversation_id = transition.conversation;
        end if;
        if transition.hand_to is not null then
            update conversations set handed_to = transition.hand_to
            where id = transition.conversation;
            update runs set setup = null where id = transition.run;
        end if;

        if transition.calls is not null then
            perform insert_model_calls(transition.run, transition.calls);
        end if;
        if transition.entries is not null then
            entries := array_append(entries, transition.entries);
        end if;
        if transition.setup is not null then
            perform use_setup(transition.conversation, transition.setup_hash, transition.setup);
        end if;
        if transition.request is not null then
            perform use_setup(transition.conversation, transition.request_hash, transition.request);
        end if;
        for i in 1..cardinality(transition.messages) loop
            appended := appended || row(
                transition.conversation, transition.at + i - 1, transition.run,
                transition.withheld is true, transition.messages[i]::json, transition.error::json
            )::new_message;
        end loop;

        if was_last then
            -- Unlike a field of a record, a variable's elements are found without a scan.
            next_jobs := transition.next;
            if transition.uncapped is not null and must_queue is not true then
                must_queue := exists (select from caps where partition = transition.uncapped);
            end if;
            for i in 1..cardinality(next_ids) loop
                if must_queue then
                    -- A job that is born claimed does not read its run, so it would not learn
                    -- that a new message steers the run, or that its tenant has a new cap.
                    next_jobs[i] := next_jobs[i] || '{"must_queue": true}';
                end if;
                jobs := jobs || (
                    next_jobs[i] || jsonb_build_object('id', next_ids[i], 'subject', transition.run)
                );
            end loop;
            if transition.children is not null then
                jobs := trim_array(jobs, 1)
                    || fan_out(transition.run, transition.children, jobs[cardinality(jobs)]);
            elsif cardinality(next_ids) > 32 then
                perform set_calls_aside(transition.run, next_ids);
            end if;
        end if;
        if transition.ending is not null then
            endings := endings || (
                transition.ending || jsonb_build_object('job', job_id, 'run', transition.run)
            );
        end if;
    end loop;

    if entries is not null then
        perform enter_calls(jsonb_path_query_array(to_jsonb(entries), '$[*][*]'));
    end if;

    -- Insert the messages before any run ends, since the next run's messages come after them.
    insert into messages (conversation_id, position, run_id, withheld, body, error)
    select conversation_id, position, run_id, withheld, body, error from unnest(appended);

    if endings is not null then
        select jsonb_object_agg(ending ->> 'job', summary),
               jobs || array_agg(new_job) filter (where new_job is not null)
        into replies, jobs
        from unnest(endings) ending, end_run(ending ->> 'run', ending, ending ? 'notify')
        left join jsonb_array_elements(new_jobs) new_job on true;
    end if;
    return jsonb_build_object('refused', refused, 'replies', replies, 'complete_jobs', jobs);
end
$$;

-- Finds the runs that have lost a job. In any one snapshot, each job that a healthy run awaits is
-- live, or else that job's follow-up is.
create or replace function stranded_runs(p_agent text, p_idle double precision) returns setof text
language plpgsql stable
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
begin
    return query
    select run.id from runs run
    where state = 'running' and moved_at < now() - make_interval(secs => p_idle)
      and (select agent from conversations where id = run.conversation_id) = p_agent
      and exists (
          select from unnest(awaited_jobs(run)) awaited
          where (select id from live_jobs where id = awaited) is null
            and awaited not in (
                select parent_id from live_jobs
                where worker like '%.ended' and parent_id is not null
            )
      )
    limit 1000;
end
$$;
