-- The log of changed conversations, which tells readers of events where to look. It has hashes and
-- no ids, so a row may stay for some seconds after an erasure. A collision costs one needless read.

-- Logs a change, and with p_notify wakes the readers. 500 hashes fit one notification.
create or replace function announce_change(
    p_conversations text[], p_notify boolean, p_only_text boolean default false
) returns void
language plpgsql
as $$
declare
    changed integer[] := array(select hashtext(id) from unnest(p_conversations) id);
begin
    insert into conversation_changes (hashes, only_text) values (changed, p_only_text);
    if p_notify then
        for i in 1..cardinality(changed) by 500 loop
            perform pg_notify(events_channel(), array_to_string(changed[i:i + 499], ' '));
        end loop;
    end if;
end
$$;

-- Adds one row for a whole statement, so the steps that commit together share it. The message at
-- position 0 is left out: either the conversation is new, or a run's state changes with it.
create or replace function log_new_messages() returns trigger
language plpgsql
set search_path from current
as $$
begin
    insert into conversation_changes (hashes)
    select array_agg(hashtext(conversation_id)) from added where position > 0 having count(*) > 0;
    return null;
end
$$;

-- Readers that are within a draft seldom poll, so they are notified of its end as of its text.
create or replace function log_ended_drafts() returns trigger
language plpgsql
set search_path from current
as $$
begin
    perform announce_change(array_agg(distinct conversation_id), bool_or(notifies))
    from gone having count(*) > 0;
    return null;
end
$$;

create or replace function log_changed_run() returns trigger
language plpgsql
set search_path from current
as $$
begin
    insert into conversation_changes (hashes) values (array[hashtext(new.conversation_id)]);
    return null;
end
$$;

-- Any run may now come to wait for the cap, which its readers must learn: see waits_for_cap.
create or replace function log_changed_cap() returns trigger
language plpgsql
set search_path from current
as $$
begin
    insert into conversation_changes (hashes) values (null);
    return null;
end
$$;

-- Creating a trigger locks its table, so a later migration leaves these alone.
do $$
begin
    if not exists (
        select from pg_trigger where tgrelid = 'runs'::regclass and tgname = 'log_change'
    ) then
        create trigger log_change after update of state on runs
        for each row execute function log_changed_run();
        create trigger log_change after insert on messages referencing new table as added
        for each statement execute function log_new_messages();
        create trigger log_change after delete on drafts referencing old table as gone
        for each statement execute function log_ended_drafts();
        create trigger log_change after insert on caps
        for each row when (new.when_spent = 'wait') execute function log_changed_cap();
    end if;
end
$$;

-- Returns the hashes that were logged after the snapshot p_since, as words, and the snapshot and
-- anchor for the next call. `drafted` has those of which only the streamed text has changed.
--
-- The anchor is a row that is older than any row that the snapshot lacks. Rows are deleted oldest
-- first, and a crash or a failover empties the table, so nothing was missed while the anchor stays.
-- Its time is compared too, because a crash can lose an xid and give it out again.
--
-- Without the anchor `changed` is null, and any conversation may have changed. So it is on a logical
-- subscriber, whose log is empty, and in a test's transaction, since a snapshot does not say which
-- of its own changes it has.
create or replace function read_changes(
    p_since pg_snapshot, p_anchor xid8, p_anchor_time numeric,
    out snapshot pg_snapshot, out anchor xid8, out anchor_time numeric,
    out changed text, out drafted text
)
language plpgsql stable
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
begin
    snapshot := pg_current_snapshot();
    select xid, extract(epoch from logged_at) into anchor, anchor_time from conversation_changes
    where xid < pg_snapshot_xmin(snapshot) order by xid desc limit 1;
    if p_since is not null and pg_current_xact_id_if_assigned() is null and exists (
        select from conversation_changes
        where xid = p_anchor and extract(epoch from logged_at) = p_anchor_time
    ) then
        select coalesce(string_agg(array_to_string(hashes, ' '), ' ') filter (where not only_text), ''),
               string_agg(array_to_string(hashes, ' '), ' ') filter (where only_text)
        into changed, drafted
        from (
            select hashes, only_text from conversation_changes
            where xid >= pg_snapshot_xmax(p_since) and xid < pg_snapshot_xmax(snapshot)
            union all
            select hashes, only_text from conversation_changes
            where xid = any(array(select pg_snapshot_xip(p_since)))
        ) logged
        having count(*) = count(hashes);
    end if;
end
$$;

-- Deletes the rows before the newest one that is p_seconds old, which stays as an anchor. Returns
-- that row's xid. Passed as p_from, it keeps the next scan off the dead rows.
create or replace function prune_changes(p_from xid8, p_seconds double precision, out reached xid8)
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
begin
    select xid into reached from conversation_changes
    where xid < pg_snapshot_xmin(pg_current_snapshot())
      and logged_at <= now() - make_interval(secs => p_seconds)
    order by xid desc limit 1;
    -- A backlog goes a piece at a time, or each attempt could pass its deadline.
    reached := coalesce((
        select xid from conversation_changes where xid > coalesce(p_from, '0') and xid < reached
        order by xid offset 100000 limit 1
    ), reached);
    -- No locked row is skipped, or a row could go before an older one.
    delete from conversation_changes where xid >= coalesce(p_from, '0') and xid < reached;
    -- A restore from another cluster leaves rows with future transaction ids.
    delete from conversation_changes where xid >= pg_snapshot_xmax(pg_current_snapshot());
    -- An empty row takes over as the anchor, so that no hash stays for good.
    if (select hashes from conversation_changes order by xid desc limit 1) is distinct from '{}' then
        insert into conversation_changes (hashes) values ('{}');
    end if;
end
$$;
