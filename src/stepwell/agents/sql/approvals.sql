-- Tool calls that wait for a person. A sub-agent's approvals belong to the top-level conversation,
-- and every change is made and numbered under that conversation's lock.

-- The channel on which readers of events listen for a conversation's id. It is separate from the
-- nodes' channel. An ordinary step sends no notification on it.
create or replace function events_channel() returns text
language sql stable
return channel() || '_events';

-- Wakes a waiting job. The signal has no payload: the job reads what happened from the tables.
create or replace function wake_waiter(p_for text, p_job bigint, p_notify boolean) returns void
language plpgsql
as $$
begin
    perform send_signal(format('%s of job %s', p_for, p_job), keep => '1 day', notify => p_notify);
end
$$;

create or replace function close_approval(
    p_id text, p_state text, p_by text, p_reason text, p_notify boolean
) returns void
language plpgsql
as $$
declare
    waiter bigint;
    conversation text;
begin
    update approvals
    set state = case when expires_at <= clock_timestamp() then 'expired' else p_state end,
        decided_as = nextval('approval_changes'), decided_at = clock_timestamp(),
        decided_by = case when expires_at <= clock_timestamp() then null else p_by end,
        reason = case when expires_at <= clock_timestamp() then null else p_reason end
    -- Test decided_at and not decided_as, or the planner might scan the index of open approvals.
    where id = p_id and decided_at is null
    returning job_id, conversation_id into waiter, conversation;
    if found then
        perform wake_waiter('approval', waiter, p_notify);
        perform pg_notify(events_channel(), conversation) where p_notify;
    end if;
end
$$;

-- The position of the first result that the top-level run p_top lacks. Results are never removed,
-- so the search goes on from where that of the conversation's last approval ended.
--
-- Readers wait at an answer that is being checked, so the approvals of that check's children come
-- before it.
create or replace function first_gap(p_top runs, out gap integer)
language plpgsql stable
as $$
begin
    if p_top.awaiting = array[p_top.join_job] then
        select case when withheld then position end into gap from messages
        where conversation_id = p_top.conversation_id and position >= p_top.first_position
          and starts_with(body::text, '{"role":"assistant"')
        order by position desc limit 1;
        gap := coalesce(gap, p_top.length);
        return;
    end if;
    gap := greatest(p_top.first_position, (
        select position from approvals where conversation_id = p_top.conversation_id
        order by asked_as desc limit 1
    ));
    while exists (
        select from messages where conversation_id = p_top.conversation_id and position = gap
    ) loop
        gap := gap + 1;
    end loop;
end
$$;

-- Requests approval for a tool call, and is safe to repeat each time that its job runs. Without
-- `tool` in the request, it only looks up an earlier approval. The verdict is null if there is no
-- approval, and 'moved on' if the run no longer awaits the job.
create or replace function ask_approval(
    p_request jsonb, out verdict text, out why text, out seconds_left double precision
)
language plpgsql
set lock_timeout = '50ms'
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    top runs := top_run(p_request ->> 'run');
    wanted text := p_request ->> 'id';
    job bigint := p_request -> 'job';
    notify boolean := p_request -> 'notify';
    unread text;
begin
    if not p_request ? 'tool' and not exists (select from approvals where id = wanted) then
        return;
    end if;

    perform from conversations where id = top.conversation_id for no key update;
    if p_request ? 'tool' then
        select id into unread from runs
        where conversation_id = top.conversation_id and number > top.number and state = 'queued'
        order by number desc limit 1;
        -- `steer` will need these locks, which must not come after the lock of one run.
        if found and (select steered from runs where id = top.id) is null then
            perform lock_family(top.conversation_id);
        end if;
    end if;
    if not add_waiter(p_request ->> 'run', job) then
        verdict := 'moved on';
        return;
    end if;

    if p_request ? 'tool' then
        insert into approvals (
            id, conversation_id, run_id, job_id, position, agent, tool, arguments, expires_at
        )
        values (wanted, top.conversation_id, top.id, job, first_gap(top), p_request ->> 'agent',
                p_request ->> 'tool', (p_request ->> 'arguments')::json,
                now() + make_interval(secs => (p_request ->> 'expires')::float8))
        on conflict do nothing;
        if found then
            -- A sender whose snapshot is too old to see the approval must fail to serialize.
            update conversations set active_run = active_run where id = top.conversation_id;
            perform pg_notify(events_channel(), top.conversation_id) where notify;
        end if;

        -- No approval stays open while a message is queued, whichever of the two came first.
        if unread is not null then
            perform steer(top.conversation_id, unread, notify);
        end if;
    end if;
    perform close_approval(id, 'expired', null, null, notify)
    from approvals where id = wanted and expires_at <= clock_timestamp();

    select state, reason, date_part('epoch', expires_at - clock_timestamp())
    into verdict, why, seconds_left
    from approvals where id = wanted;
end
$$;

-- Returns the outcome of the decision, or null if there is no such approval. With p_agent, the
-- approval must be that agent's own, or belong to one of that agent's conversations.
create or replace function decide_approval(
    p_id text, p_agent text, p_state text, p_by text, p_reason text, p_notify boolean
) returns text
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    approval approvals;
    owner conversations;
    was_open boolean;
begin
    select * into owner from conversations
    where id = (select conversation_id from approvals where id = p_id)
    for no key update;
    select * into approval from approvals where id = p_id;
    if not found or not (serves(owner, p_agent) or approval.agent = p_agent) then
        return null;
    end if;

    was_open := approval.state = 'pending';
    perform close_approval(p_id, p_state, p_by, p_reason, p_notify);
    return (
        select case when state in ('superseded', 'expired') then state
                    when was_open then 'applied' else 'already_decided' end
        from approvals where id = p_id
    );
end
$$;

create or replace function is_open_for(p_approval approvals, p_agent text) returns boolean
language plpgsql stable
as $$
begin
    return (p_approval.expires_at <= now()) is not true and (
        p_approval.agent = coalesce(p_agent, p_approval.agent) or (
            select serves(owner, p_agent) from conversations owner
            where id = p_approval.conversation_id
        )
    );
end
$$;

create or replace function pending_approvals(p_conversation text, p_agent text, p_limit integer)
returns setof text
language plpgsql stable
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
begin
    if p_conversation is null then
        return query
        select to_json(approval)::text from approvals approval
        where state = 'pending' and is_open_for(approval, p_agent)
        order by asked_as limit p_limit;
    elsif not exists (select from conversations where id = p_conversation) then
        return next null;
    else
        return query
        select to_json(approval)::text from approvals approval
        where conversation_id = p_conversation and decided_as is null
          and is_open_for(approval, p_agent)
        order by asked_as limit p_limit;
    end if;
end
$$;
