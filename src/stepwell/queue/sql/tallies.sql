-- Reading and writing tallies. migrations/014_tallies.sql says why each write is a new row.

-- The lock is held until the transaction ends. Lock several tallies in the order of their names.
create or replace function lock_tally(p_name text) returns void
language plpgsql
as $$
begin
    perform pg_advisory_xact_lock(hashtextextended(current_schema() || ' ' || p_name, 0));
end
$$;

create or replace function read_tally(p_name text) returns jsonb
language plpgsql
set enable_sort = off
as $$
begin
    return (select value from tallies where name = p_name order by version desc limit 1);
end
$$;

create or replace function write_tally(p_name text, p_value jsonb, p_expires_at timestamptz)
returns void
language plpgsql
set enable_sort = off
as $$
begin
    delete from tallies
    where name = p_name
      and version = (select version from tallies where name = p_name order by version desc limit 1);
    insert into tallies (name, value, expires_at) values (p_name, p_value, p_expires_at);
end
$$;

-- Deletes expired tallies. It scans the whole table, including dead rows. A tally that was written
-- in the last p_held transactions is kept: with no live row to stop at, each read would walk all
-- the versions that an old snapshot keeps.
create or replace function prune_tallies(p_limit integer, p_held integer) returns integer
language plpgsql
set search_path from current
as $$
declare
    pruned integer;
begin
    delete from tallies
    where ctid = any(array(
        select ctid from tallies where expires_at < now() and age(xmin) > p_held
        limit p_limit for update skip locked
    ));
    get diagnostics pruned = row_count;
    return pruned;
end
$$;
