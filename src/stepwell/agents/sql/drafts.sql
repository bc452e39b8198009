-- Drafts: the text of replies that are still streaming.

-- Each write adds or replaces one block of a draft, if its attempt is current and its run awaits
-- the job. A write without text deletes the blocks of its stream.
--
-- Whatever ends a run locks the run and then deletes the blocks that it sees. A new block is
-- therefore added only under a share lock on the run, or it could outlive the run. A run or a block
-- that is locked already is skipped, so that an open transaction does not stall the other streams.
-- The function returns the streams that it skipped, for their writers to try again.
create or replace function write_drafts(p_writes jsonb, out skipped bigint[])
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    block record;
    written text[];
    with_notify boolean := p_writes -> 0 -> 'notify';
begin
    skipped := '{}';
    for block in
        with given as (
            select * from jsonb_to_recordset(p_writes) as (
                conversation text, run text, job bigint, attempt integer, at integer, stream bigint,
                start integer, stop integer, escaped text, for_users boolean
            )
        )
        select given.*, stored.is_locked from given left join lateral (
            select true as is_locked from drafts
            where conversation_id = given.conversation and start = given.start
              and stream = given.stream
            for no key update skip locked
        ) stored on true
        where given.escaped is null
           or (select attempt from live_jobs where id = given.job) = given.attempt
              and (select finished_at is null and given.job = any(awaiting) from runs where id = given.run)
    loop
        if block.escaped is null then
            delete from drafts where conversation_id = block.conversation and start = any(array(
                select start from drafts
                where conversation_id = block.conversation and stream = block.stream
                for update skip locked
            ));
            continue;
        elsif block.is_locked then
            update drafts set stop = block.stop, escaped = block.escaped
            where conversation_id = block.conversation and start = block.start;
        else
            -- The test above took no lock, and the run may have ended since.
            perform from runs
            where id = block.run and finished_at is null and block.job = any(awaiting)
            for share skip locked;
            if not found then
                skipped := skipped || block.stream;
                continue;
            end if;
            delete from drafts where conversation_id = block.conversation and stream <> block.stream;
            insert into drafts (
                conversation_id, start, stop, position, stream, escaped, for_users, notifies
            )
            values (
                block.conversation, block.start, block.stop, block.at, block.stream, block.escaped,
                block.for_users, with_notify
            )
            on conflict do nothing;
            if not found then
                skipped := skipped || block.stream;
            end if;
        end if;
        written := array_append(written, block.conversation);
    end loop;
    if written is not null then
        perform announce_change(written, with_notify, p_only_text => true);
    end if;
end
$$;

-- More of the drafts that readers are within. Each reader is [conversation, stream, characters shown],
-- and has been shown that stream by read_events. Returns [reader's index, start, text] for each block.
create or replace function read_drafts(p_readers jsonb) returns text
language plpgsql stable
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
begin
    return (
        select concat('[', string_agg(concat('[', place - 1, ',', start, ',"', escaped, '"]'), ','), ']')
        from jsonb_array_elements(p_readers) with ordinality wanted (reader, place), lateral (
            select start, escaped from drafts
            where conversation_id = reader ->> 0 and stream = (reader -> 1)::bigint
              and stop >= (reader -> 2)::integer
            order by start
        ) block
    );
end
$$;

-- Adds the text that a cancelled run had streamed to the transcript, marked as partial.
create or replace function keep_draft(p_run runs) returns void
language plpgsql
as $$
begin
    with gone as (delete from drafts where conversation_id = p_run.conversation_id returning *)
    insert into messages (conversation_id, position, run_id, body)
    select p_run.conversation_id, p_run.length, p_run.id,
           ('{"role":"assistant","text":"' || string_agg(escaped, '' order by start)
            || '","partial":true'
            || case when bool_and(for_users) then '}' else ',"marks":{"not_for_users":true}}' end
           )::json
    from gone where position = p_run.length
    having sum(stop - start) = max(stop) and count(distinct stream) = 1;
    if found then
        update runs set length = length + 1 where id = p_run.id;
    end if;
end
$$;
