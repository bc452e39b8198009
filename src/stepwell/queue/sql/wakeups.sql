-- Wake-ups: recording where jobs have become claimable, and reading the records in commit order.

-- Nodes keep times as whole microseconds, which compare exactly.
create or replace function to_micros(moment timestamptz) returns bigint
language sql stable
return (extract(epoch from moment) * 1000000)::bigint;

create or replace function from_micros(micros bigint) returns timestamptz
language sql stable
return timestamptz 'epoch' + micros * interval '1 microsecond';

-- A schema's name may be too long to take a prefix, so the channel is named after the name's hash.
create or replace function channel() returns text
language sql stable
set search_path from current
return 'stepwell_' || left(encode(sha256(convert_to(current_schema(), 'UTF8')), 'hex'), 24);

create or replace function wake(p_places place[], p_notify boolean) returns void
language plpgsql
as $$
begin
    -- Jobs that fell due over a second ago get a separate wake-up. Otherwise one range would span
    -- every dead row from their run time to now.
    insert into wakeups (queue, priority, partition, first_at, first_id, last_at, last_id)
    select queue, priority, partition, min(run_at), min(id), max(run_at), max(id)
    from unnest(p_places)
    group by queue, priority, partition, run_at < statement_timestamp() - interval '1 second';

    if p_notify then
        perform pg_notify(channel(), 'queue ' || queue) from unnest(p_places) group by queue;
    end if;
end
$$;

-- Returns the wake-ups of the transactions that had not ended when p_snapshot was taken.
create or replace function wakeups_since(p_snapshot pg_snapshot) returns setof wakeup
language sql stable
begin atomic
    select xid, queue, partition, priority, first_at, first_id, last_at, last_id
    from wakeups where xid >= pg_snapshot_xmax(p_snapshot)
    union all
    select xid, queue, partition, priority, first_at, first_id, last_at, last_id
    from wakeups where xid = any(array(select pg_snapshot_xip(p_snapshot)));
end;

-- Returns the wake-ups that the node has not read yet. The previous exchange (request.xid) has read
-- the wake-ups that it wrote itself, although its snapshot does not include them.
--
-- request.served names all the node's queues, each between two line breaks. Unlike an array, such a
-- text needs no parsing, which every exchange would pay for.
create or replace function unread(request exchange_request) returns setof wakeup
language sql stable
begin atomic
    select xid, queue, partition, priority, first_at, first_id, last_at, last_id
    from wakeups_since(request.snapshot)
    where (queue = any(request.queues) or strpos(request.served, E'\n' || queue || E'\n') > 0)
      and xid is distinct from request.xid;
end;

-- Deletes the wake-ups whose transactions ended between two snapshots. The lower bound keeps the
-- scan off the dead rows of earlier passes. The first pass (p_from is null) also deletes wake-ups
-- with future transaction ids, which a restore from another cluster leaves behind.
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
