-- How a run begins, moves on and ends.

-- Begins the first queued run after p_after, if there is one, and returns its root job in a list.
create function begin_next_run(p_conversation text, p_after bigint) returns jsonb
language plpgsql
as $$
declare
    run runs;
    root jsonb;
    shared jsonb;
    root_id bigint;
    start integer;
begin
    select * into run from runs
    where conversation_id = p_conversation and number > p_after and state = 'queued'
    order by number
    limit 1;

    update conversations set active_run = run.id where id = p_conversation
    returning handed_to -> case when run.root_job ->> 'worker' like '%.turn' then 'turn' else 'root' end,
              options into root, shared;
    if run.id is null then
        return '[]';
    end if;

    -- The agent that the conversation was handed to sets the job. The sender's own trace stays.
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
        started_at = clock_timestamp(), moved_at = clock_timestamp()
    where id = run.id;
    return jsonb_build_array(root || coalesce(shared, '{}') || jsonb_build_object('id', root_id));
end
$$;

create function add_usage(total bigint[], more bigint[]) returns bigint[]
language plpgsql immutable
as $$
begin
    for i in 1..coalesce(cardinality(more), 0) loop
        total[i] := coalesce(total[i], 0) + more[i];
    end loop;
    return total;
end
$$;

create function describe_run(run runs) returns jsonb
language sql stable
return jsonb_build_object(
    'state', run.state, 'reason', run.reason, 'detail', run.detail, 'turns', run.turns,
    'continued_by', run.continued_by,
    'seconds', date_part('epoch', run.finished_at - run.started_at), 'usage', run.usage
);

-- Ends the running run, gives every open tool call a result, and begins the next run.
create function end_run(
    p_run text, p_ending jsonb, p_notify boolean, out summary jsonb, out root_jobs jsonb
)
language plpgsql
as $$
declare
    run runs;
begin
    update runs
    set state = p_ending ->> 'state', output = (p_ending ->> 'output')::json,
        reason = p_ending ->> 'reason', detail = p_ending ->> 'detail',
        finished_at = clock_timestamp()
    where id = p_run
    returning * into run;

    if p_ending ? 'release' then
        update messages set withheld = false
        where conversation_id = run.conversation_id and position = (p_ending -> 'release')::integer
          and withheld;
    end if;
    if run.state = 'cancelled' then
        -- A result's position says which call it answers.
        insert into messages (conversation_id, position, run_id, body)
        select run.conversation_id, position, run.id,
               '{"role":"tool","text":"Error: cancelled before it had a result.","is_error":true}'
        from generate_series(run.first_position, run.length - 1) position
        on conflict do nothing;
        perform keep_draft(run);
    elsif run.state <> 'completed' then
        delete from drafts where conversation_id = run.conversation_id;
    end if;
    root_jobs := begin_next_run(run.conversation_id, run.number);

    if run.state = 'continued' then
        -- The message that it gave way to may have been cancelled just now.
        update runs
        set (continued_by, state, reason) = (
            select active_run, case when active_run is null then 'cancelled' else 'continued' end,
                   case when active_run is null then 'cancelled' end
            from conversations where id = run.conversation_id
        )
        where id = p_run
        returning * into run;
    elsif run.parent_job is not null then
        perform wake_waiter('child', run.parent_job, p_notify);
    end if;
    summary := describe_run(run);
end
$$;

create type run_move as (
    run text, conversation text, step bigint, at integer, messages text[], length integer,
    turns integer, next jsonb[], usage bigint[], setup_hash text, setup text, withheld boolean,
    ending jsonb, drafted boolean, hand_to jsonb
);

-- Attached to every step's outcome. A move counts only if its run awaits that step. Its next jobs
-- are enqueued only if the run awaits no other, so of parallel tool calls the last one goes on.
create function advance_runs(p_moves jsonb) returns jsonb
language plpgsql
as $$
declare
    mover text;
    move run_move;
    next_ids bigint[];
    was_last boolean;
    gives_way boolean;
    appended messages[];
    stored_setup text;
    endings jsonb[];
    refused text[];
    replies jsonb;
    jobs jsonb[];
begin
    -- Only an ending or a hand-off needs its conversation, so an open `send` holds up no other step.
    if p_moves @? '$.*.locks' then
        perform from conversations
        where id = any(array(select jsonb_path_query(p_moves, '$.*.locks') #>> '{}'))
        order by id
        for no key update;
    end if;

    -- By run, because each update takes its run's lock.
    foreach mover in array array(
        select key from jsonb_object_keys(p_moves) key order by p_moves #>> array[key, 'run'] collate "C"
    ) loop
        move := jsonb_populate_record(null::run_move, p_moves -> mover);
        next_ids := '{}';
        for i in 1..cardinality(move.next) loop
            next_ids[i] := nextval('job_ids');
        end loop;

        update runs
        set awaiting = case when awaiting = array[move.step] then next_ids
                            else array_remove(awaiting, move.step) end,
            length = move.length, turns = move.turns, setup = coalesce(setup, move.setup_hash),
            moved_at = now(),
            usage = case when move.usage is null then usage else add_usage(usage, move.usage) end
        -- Not the state, which would attract its partial index.
        where id = move.run and finished_at is null and move.step = any(awaiting)
        returning awaiting = next_ids, steered into was_last, gives_way;
        if not found then
            refused := refused || mover;
            continue;
        end if;

        if move.drafted then
            delete from drafts where conversation_id = move.conversation;
        end if;
        if move.hand_to is not null then
            update conversations set handed_to = move.hand_to where id = move.conversation;
            update runs set setup = null where id = move.run;
        end if;
        if gives_way and move.next[1] ->> 'worker' like '%.turn' then
            -- Such a turn reads its run, which one that is born claimed would not.
            move.next[1] := move.next[1] || '{"delay": 0.001}';
        end if;

        if move.setup is not null and move.setup_hash is distinct from stored_setup then
            insert into setups select move.setup_hash, move.setup::json
            where (
                select used_at > now() - interval '1 hour' from setups where hash = move.setup_hash
            ) is not true
            on conflict (hash) do update set used_at = excluded.used_at;
            stored_setup := move.setup_hash;
        end if;
        for i in 1..cardinality(move.messages) loop
            appended := appended || row(
                move.at + i - 1, move.withheld is true, now(), move.conversation, move.run,
                move.messages[i]::json
            )::messages;
        end loop;

        if was_last then
            for i in 1..cardinality(next_ids) loop
                jobs := jobs || jsonb_set(move.next[i], '{id}', to_jsonb(next_ids[i]));
            end loop;
        end if;
        if move.ending is not null then
            endings := endings || (
                move.ending || jsonb_build_object('job', mover, 'run', move.run)
            );
        end if;
    end loop;

    -- Before any run ends, since the next one begins after them.
    insert into messages select * from unnest(appended);

    if endings is not null then
        select jsonb_object_agg(ending ->> 'job', summary),
               jobs || array_agg(root_jobs -> 0) filter (where root_jobs <> '[]')
        into replies, jobs
        from unnest(endings) ending, end_run(ending ->> 'run', ending, ending ? 'notify');
    end if;
    return jsonb_build_object('refused', refused, 'replies', replies, 'jobs', jobs);
end
$$;

-- All that a step needs, in one snapshot, for each pair of a run's id and the first message wanted.
create function load_runs(p_wanted jsonb) returns setof text
language plpgsql stable
as $$
begin
    return query
    select (
        select json_build_object(
            'number', number, 'summary', describe_run(run), 'awaiting', awaiting, 'trace', trace,
            'first_position', first_position - (resumed is true)::integer, 'budget', budget::text,
            'waiters', waiters, 'is_child', parent_run is not null,
            'steered', case when steered then is_steered(top_run(run.id)) end,
            'options', (select options from conversations where id = run.conversation_id),
            'age', date_part('epoch', now() - started_at),
            'context', (select context::text from conversations where id = run.conversation_id),
            'setup', (select body::text from setups where hash = run.setup),
            'messages', (
                select json_object_agg(position, body) from messages
                where conversation_id = run.conversation_id and run.state = 'running'
                  and position >= (wanted -> 1)::integer and position < run.length
            )
        )::text
        from runs run where id = wanted ->> 0
    )
    from jsonb_array_elements(p_wanted) wanted;
end
$$;

-- In any one snapshot, a job that a run awaits is live, or else its follow-up is.
create function stranded_runs(p_agent text, p_idle double precision) returns setof text
language plpgsql stable
as $$
begin
    return query
    select run.id from runs run
    where state = 'running' and moved_at < now() - make_interval(secs => p_idle)
      and (select agent from conversations where id = run.conversation_id) = p_agent
      and exists (
          select from unnest(awaiting) awaited
          where (select id from live_jobs where id = awaited) is null
            and awaited not in (
                select parent_id from live_jobs
                where worker like '%.ended' and parent_id is not null
            )
      )
    limit 1000;
end
$$;

call pin_plans('load_runs', 'stranded_runs');
