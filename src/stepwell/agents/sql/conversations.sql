-- Showing, cancelling and forking conversations.

-- A run as it is shown. Its calls are in the order of the transcript, then of the attempts, and then
-- in the order in which they began. Dollars are text, which loses no digit.
create or replace function run_record(run runs) returns json
language plpgsql stable
as $$
begin
    return json_build_object(
        'id', run.id, 'conversation_id', run.conversation_id, 'number', run.number,
        'summary', describe_run(run), 'output', run.output, 'error', run.error,
        'first_position', run.first_position, 'trace', run.trace, 'parent_run', run.parent_run,
        'created_at', run.created_at, 'started_at', run.started_at, 'finished_at', run.finished_at,
        'dollars', dollars_spent(run)::text,
        'prompt', run.prompt, 'children', children_record(run.id),
        'charges', case when run.budget is not null then charges_record(run) end,
        'calls', (
            select json_agg(call order by position, attempt_began, attempt_id, number)
            from (
                select attempt_id, number, position, failed, started_at, finished_at, step, model,
                       usage, min(started_at) over (partition by attempt_id) as attempt_began
                from model_calls where run_id = run.id
            ) call
        )
    );
end
$$;

create or replace function show_run(p_id text) returns text
language plpgsql stable
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
begin
    return (
        select json_build_object('run', run_record(run), 'messages', (
            select json_agg(message order by position) from messages message
            where conversation_id = run.conversation_id and run_id = run.id
              and position between run.first_position and run.length
        ))::text
        from runs run where id = p_id
    );
end
$$;

create or replace function show_conversation(p_id text) returns text
language plpgsql stable
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
begin
    return (
        select json_build_object(
            'id', id, 'agent', agent, 'handed_to', handed_to -> 'agent', 'context', context,
            'created_at', created_at, 'refused', refused,
            'owner', owner, 'partition', options -> 'partition',
            'messages', (
                select json_agg(message order by position) from messages message
                where conversation_id = p_id
            ),
            'runs', (
                select json_agg(run_record(run) order by number)
                from runs run where conversation_id = p_id
            ),
            'approvals', (
                select json_agg(approval order by asked_as) from approvals approval
                where conversation_id = p_id
            )
        )::text
        from conversations where id = p_id
    );
end
$$;

create or replace function conversation_header(p_id text) returns table (
    agent text, handed_to text, owner text, partition text, parent_run text
)
language plpgsql stable
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
begin
    return query
    select it.agent, it.handed_to ->> 'agent', it.owner, it.options ->> 'partition',
           parent_run_of(p_id)
    from conversations it where id = p_id;
end
$$;

-- Locks a conversation with its family, and returns whether it exists.
create or replace function lock_conversation(p_id text) returns boolean
language plpgsql
as $$
declare
    first_run text := (select id from runs where conversation_id = p_id order by number limit 1);
begin
    perform lock_family((top_run(first_run)).conversation_id);
    perform from conversations where id = p_id for no key update;
    return found;
end
$$;

-- Cancels the queued runs, then the active run. `cancelled` is null for an unknown conversation.
create or replace function cancel_conversation(
    p_id text, p_detail text, p_notify boolean, out cancelled integer, out job_ids bigint[]
)
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    run_id text;
begin
    cancelled := case when lock_conversation(p_id) then 0 end;
    for run_id in
        select id from runs where conversation_id = p_id and finished_at is null order by number desc
    loop
        job_ids := job_ids || (stop_run(run_id, p_detail, p_notify)).job_ids;
        cancelled := cancelled + 1;
    end loop;
end
$$;

-- Copies the first p_length messages to a new conversation, as one completed run.
create or replace function fork_conversation(p_source text, p_length integer, p_id text, p_run text)
returns text
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    source conversations;
begin
    select * into source from conversations where id = p_source for key share;
    if not found then
        return 'missing';
    end if;
    source := as_seen_by(source, null);
    -- A message that is still with its steps has not passed them. One snapshot reads both.
    select it.refused || (select refused_by(run) from runs run where id = it.active_run), unchecked
    into source.refused, source.unchecked
    from conversations it where id = p_source;

    -- The copy keeps a hand-off only if every message is copied, since the hand-off may be among
    -- the messages that are left out.
    insert into conversations (
        id, agent, context, context_is_raw, raw_context_hash, options, owner, refused, unchecked,
        handed_to
    )
    select p_id, source.agent, source.context, source.context_is_raw, source.raw_context_hash,
           source.options, source.owner,
           array(select at from unnest(source.refused) at where at < p_length),
           array(select at from unnest(source.unchecked) at where at < p_length),
           case when max(position) < p_length then source.handed_to end
    from messages where conversation_id = p_source
    on conflict do nothing;
    if not found then
        return 'taken';
    end if;

    insert into runs (
        id, conversation_id, state, first_position, length, detail, started_at, finished_at
    )
    values (p_run, p_id, 'completed', 0, p_length, 'forked from ' || p_source, now(), now());
    insert into messages (conversation_id, position, run_id, withheld, body, error)
    select p_id, position, p_run, withheld, body, error from messages
    where conversation_id = p_source and position < p_length;
    -- The copied replies refer to their requests. The source's uses keep those until this commits.
    insert into setup_uses (conversation_id, hash)
    select p_id, hash from setup_uses
    where conversation_id = p_source and hash ^@ any(array(
        select distinct readable_body(body) #>> '{marks,sent,setup}' from messages message
        where conversation_id = p_id and is_reply(message)
    ))
    on conflict do nothing;
    return 'forked';
end
$$;
