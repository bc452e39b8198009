-- Wake-ups: recording where jobs have become claimable, and reading that in order of commit.

-- Nodes keep times as whole microseconds, which compare exactly.
create or replace function to_micros(moment timestamptz) returns bigint
language sql stable
return (extract(epoch from moment) * 1000000)::bigint;

create or replace function from_micros(micros bigint) returns timestamptz
language sql stable
return timestamptz 'epoch' + micros * interval '1 microsecond';

-- A schema's name may be too long to add to, so the channel is named by its hash.
create or replace function channel() returns text
language sql stable
set search_path from current
return 'stepwell_' || left(encode(sha256(convert_to(current_schema(), 'UTF8')), 'hex'), 24);

create or replace function wake(p_places place[], p_notify boolean) returns void
language plpgsql
as $$
begin
    -- Old places are kept apart, or their range would span every dead row from then to now.
    insert into wakeups (queue, priority, partition, first_at, first_id, last_at, last_id)
    select queue, priority, partition, min(run_at), min(id), max(run_at), max(id)
    from unnest(p_places)
    group by queue, priority, partition, run_at < statement_timestamp() - interval '1 second';

    if p_notify then
        perform pg_notify(channel(), 'queue ' || queue) from unnest(p_places) group by queue;
    end if;
end
$$;

-- The entries of transactions that had not ended in the snapshot.
create or replace function wakeups_since(p_snapshot pg_snapshot) returns setof wakeup
language sql stable
begin atomic
    select xid, queue, partition, priority, first_at, first_id, last_at, last_id
    from wakeups where xid >= pg_snapshot_xmax(p_snapshot)
    union all
    select xid, queue, partition, priority, first_at, first_id, last_at, last_id
    from wakeups where xid = any(array(select pg_snapshot_xip(p_snapshot)));
end;

-- The previous exchange saw its own entries, though its snapshot does not say so.
create or replace function unread(request exchange_request) returns setof wakeup
language sql stable
begin atomic
    select xid, queue, partition, priority, first_at, first_id, last_at, last_id
    from wakeups_since(request.snapshot)
    where queue = any(request.queues) and xid is distinct from request.xid;
end;

-- Deletes the entries that ended between two snapshots. Bounding both sides keeps it off the
-- dead rows of earlier passes. A first pass also clears ids restored from another cluster.
create or replace function prune_wakeups(p_from pg_snapshot, p_to pg_snapshot) returns bigint
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    pruned bigint;
begin
    if p_from is null then
        delete from wakeups where xid >= pg_snapshot_xmax(pg_current_snapshot());
    end if;
    delete from wakeups
    where xid = any(array(
        select distinct xid from wakeups_since(coalesce(p_from, '1:1:'))
        where pg_visible_in_snapshot(xid, p_to)
    ));
    get diagnostics pruned = row_count;
    return pruned;
end
$$;
