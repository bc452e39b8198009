-- Tool calls that wait for a person. A sub-agent's approvals belong to the top-level conversation,
-- and every change is made and numbered under that conversation's lock.

-- The channel on which readers of events listen: see announce_change. It is separate from the
-- nodes' channel. A step that does not stream sends no notification on it.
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
    was_kept boolean;
begin
    update approvals
    set state = case when expires_at <= clock_timestamp() then 'expired' else p_state end,
        decided_as = nextval('approval_changes'), decided_at = clock_timestamp(),
        decided_by = case when expires_at <= clock_timestamp() then null else p_by end,
        reason = case when expires_at <= clock_timestamp() then null else p_reason end
    -- Test decided_at and not decided_as, or the planner might scan the index of open approvals.
    where id = p_id and decided_at is null
    returning job_id, conversation_id, on_message = 'keep' into waiter, conversation, was_kept;
    if found then
        perform wake_waiter('approval', waiter, p_notify);
        perform announce_change(array[conversation], p_notify);
    end if;
    -- end_waits seldom looks while such an approval is open.
    if was_kept then
        perform dismiss_end_waits(id, p_notify) from runs
        where conversation_id = conversation and steers and state = 'queued';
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
--
-- A call whose arguments were edited is never just 'approved', or a node of an earlier release
-- would run it with the model's. It is 'edited' for a request with `reads_edits`. For any other it
-- is 'held up', on which every release snoozes the job.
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
    if_written_to text := coalesce(p_request ->> 'on_message', 'supersede');
    unread text;
begin
    if not p_request ? 'tool' and not exists (select from approvals where id = wanted) then
        return;
    end if;

    perform from conversations where id = top.conversation_id for no key update;
    if p_request ? 'tool' and if_written_to = 'supersede' then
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
            id, conversation_id, run_id, job_id, position, agent, tool, arguments, expires_at,
            call_id, approver, on_message, details
        )
        values (wanted, top.conversation_id, top.id, job, first_gap(top), p_request ->> 'agent',
                p_request ->> 'tool', (p_request ->> 'arguments')::json,
                now() + make_interval(secs => (p_request ->> 'expires')::float8),
                p_request ->> 'call', coalesce(p_request ->> 'approver', 'operator'),
                if_written_to, (p_request ->> 'details')::json)
        on conflict do nothing;
        if found then
            -- A sender whose snapshot is too old to see the approval must fail to serialize.
            update conversations set active_run = active_run where id = top.conversation_id;
            perform announce_change(array[top.conversation_id], notify);
        end if;

        -- Only a kept approval stays open while a message is queued, whichever came first.
        if unread is not null then
            perform steer(top.conversation_id, unread, notify);
        end if;
    end if;
    perform close_approval(id, 'expired', null, null, notify)
    from approvals where id = wanted and expires_at <= clock_timestamp();

    select case when edited_arguments is null then state
                when p_request ? 'reads_edits' then 'edited' else 'held up' end,
           reason, date_part('epoch', expires_at - clock_timestamp())
    into verdict, why, seconds_left
    from approvals where id = wanted;
end
$$;

-- Returns the outcome of the decision, or null if there is no such approval. With p_agent, the
-- approval must be that agent's own, or belong to one of that agent's conversations. p_edited is
-- stored only by the decision that takes effect.
create or replace function decide_approval(
    p_id text, p_agent text, p_state text, p_by text, p_reason text, p_notify boolean,
    p_edited text default null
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
    if was_open and p_edited is not null then
        update approvals set edited_arguments = p_edited::json
        where id = p_id and state = 'approved';
    end if;
    return (
        select case when state in ('superseded', 'expired') then state
                    when was_open then 'applied' else 'already_decided' end
        from approvals where id = p_id
    );
end
$$;

-- What an edit of an open approval is checked against: the call, and the prompt snapshot of the run
-- that made it, which may be a sub-agent's. All are null if decide_approval would refuse.
create or replace function call_to_edit(
    p_id text, p_agent text, out tool_name text, out asked text, out snapshot text
)
language plpgsql stable
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    job bigint;
begin
    select tool, arguments::text, job_id into tool_name, asked, job from approvals approval
    where id = p_id and decided_at is null and is_open_for(approval, p_agent);
    select body::text into snapshot from setups where hash = (
        select setup from runs where id = (select args ->> 'run' from live_jobs where id = job)
    );
end
$$;

-- Whether the end user of p_conversation may decide this approval.
create or replace function is_for_user(p_id text, p_conversation text) returns boolean
language plpgsql stable
set search_path from current
as $$
begin
    return coalesce((
        select conversation_id = p_conversation and approver = 'user' from approvals where id = p_id
    ), false);
end
$$;

create or replace function is_open_for(p_approval approvals, p_agent text) returns boolean
language plpgsql stable
as $$
begin
    return (p_approval.expires_at <= now()) is not true and (
        p_approval.agent = coalesce(p_agent, p_approval.agent) or (
            select serves(it, p_agent) from conversations it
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
