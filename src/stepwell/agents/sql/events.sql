-- Events are not stored: readers derive them from runs, messages, approvals, drafts and the values
-- that were emitted.

-- Whether a step of the run, or of one of its sub-agents, waits for its tenant's cap. It is null if
-- the tenant has no cap that makes jobs wait. Such a wait is not logged as it begins or ends, so
-- readers poll for it unless this is null.
create or replace function waits_for_cap(p_run runs) returns boolean
language plpgsql stable
as $$
declare
    family text[];
begin
    perform from caps
    where when_spent = 'wait'
      and partition = (select options ->> 'partition' from conversations where id = p_run.conversation_id);
    if not found then
        return null;
    end if;
    family := with_descendants(array[p_run.id]);
    return exists (
        select from live_jobs
        where subject = any(family) and token is null and wait_reason = 'cap' and run_at > now()
    );
end
$$;

-- The rows of one run that a reader has yet to see, from the message at position p_from.
create or replace function unread_of(
    run runs, p_from integer, p_change bigint, p_stream bigint, p_shown integer, p_emitted integer,
    p_is_user boolean
)
returns json
language plpgsql stable
as $$
declare
    inherited json;
    page record;
    emitted record;
begin
    if p_is_user and run.resumed and run.length is not null then
        select json_build_array(it.id, (
            select body from messages
            where p_from = run.first_position and conversation_id = run.conversation_id
              and position = it.place
        )) into inherited
        from inherited_by(run) it where it.id is not null;
        -- The reader counts that message as the run's first.
        p_from := greatest(run.first_position, p_from - found::integer);
    end if;
    -- All of a process's readers share the statement, so each gets few bytes at a time.
    page := read_messages(
        run.conversation_id, p_from, least(coalesce(run.length, 0), p_from + 100), 262144, true
    );
    emitted := read_emitted(run.id, p_emitted, p_from);
    return json_build_object(
        'id', run.id, 'number', run.number, 'summary', describe_run(run), 'output', run.output,
        'first_position', run.first_position, 'length', run.length,
        'messages', page.bodies::json, 'withheld', coalesce(page.withheld, '{}'),
        'emitted', emitted.page, 'more_emitted', emitted.more,
        'guarded', run.guarded and run.turns = 0, 'inherited', inherited,
        'waits', case when p_is_user and run.state = 'running' then waits_for_cap(run) end,
        'refused', (
            select refused from conversations
            where p_is_user and page.bodies <> '{}' and id = run.conversation_id
        ),
        'last_reply', (
            select position from messages
            where page.withheld is not null and conversation_id = run.conversation_id
              and position >= run.first_position and position < run.length
              and starts_with(body::text, '{"role":"assistant"')
            order by position desc limit 1
        ),
        -- The last reply before p_from, where a call has to be looked up in it: for emitted values,
        -- for the results that a cancel writes, and for any result that an end user reads.
        'caller', (
            select json_build_array(position, body) from messages
            where (
                  emitted.page is not null
                  or starts_with(page.bodies, '{"' || p_from || '":{"role":"tool"')
                     and (p_is_user or strpos(page.bodies, '"is_error":true') > 0)
              )
              and conversation_id = run.conversation_id
              and position >= run.first_position and position < p_from
              and starts_with(body::text, '{"role":"assistant"')
            order by position desc limit 1
        ),
        'approvals', (
            select json_agg(approval) from approvals approval
            where run.waiters is not null
              and run_id = run.id and greatest(asked_as, decided_as) > p_change
        ),
        'draft', (
            select json_agg(json_build_array(stream, start, '"' || escaped || '"') order by start)
            from drafts
            where run.state = 'running' and conversation_id = run.conversation_id
              and position = run.length and (stream <> p_stream or stop >= p_shown)
              and (for_users or not p_is_user)
        )
    );
end
$$;

-- Returns a row for each reader, all from one snapshot: its next runs, or null if its conversation
-- or run does not exist. A reader of one run starts no earlier than that run, and `last` is the
-- number of the run that it ends with. A reader of an earlier release has no `emitted` and no
-- `audience`, and gets no emitted value.
create or replace function read_events(p_readers jsonb) returns setof text
language plpgsql stable
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    reader record;
    followed runs;
    earliest bigint;
    ahead runs;
    is_begun boolean;
    part json;
    unread json[];
    room integer;
begin
    for reader in
        select * from jsonb_to_recordset(p_readers) as (
            conversation text, agent text, run_id text, run bigint, message integer, change bigint,
            stream bigint, shown integer, emitted integer, audience text
        )
    loop
        followed := null;
        if reader.run_id is not null then
            select * into followed from runs where id = reader.run_id;
        end if;
        earliest := greatest(reader.run, followed.number);
        while followed.continued_by is not null loop
            select * into followed from runs where id = followed.continued_by;
        end loop;

        if reader.run_id is not null and followed.id is null or not exists (
            select from conversations conversation
            where id = reader.conversation and serves(conversation, reader.agent)
        ) then
            return next null;
            continue;
        end if;

        unread := null;
        room := 262144;
        for ahead in
            select * from runs
            where conversation_id = reader.conversation and number >= earliest
              and number <= coalesce(followed.number, number)
            order by number limit 10
        loop
            is_begun := ahead.number = reader.run;
            part := unread_of(
                ahead, ahead.first_position + is_begun::integer * reader.message, reader.change,
                reader.stream, reader.shown, is_begun::integer * reader.emitted,
                reader.audience is not distinct from 'user'
            );
            unread := array_append(unread, part);
            -- Each run gives at least one message, which may hold files. The reader cannot use the
            -- runs after one whose page was cut, and would fetch their files again and again.
            room := room - octet_length(part::text);
            exit when room < 0;
        end loop;
        return next json_build_object(
            'last', case when followed.finished_at is not null then followed.number end,
            'runs', unread, 'hash', hashtext(reader.conversation)::text
        )::text;
    end loop;
end
$$;
