-- Pruning history: completed jobs fall into short partitions, which are dropped whole.
--
-- Partition DDL waits for any transaction that has read the table, such as pg_dump's, and every
-- finish would queue behind the DDL. So the DDL gives up almost at once, and is tried again later.
-- These functions run as the schema's owner, so that nodes need not own the schema. They leave the
-- partitions alone while history is published, for the reason that replication.sql gives.

-- A partition's name holds its bounds, in seconds since the epoch.
create or replace view history_partitions as
select relname::text as name,
       to_timestamp(split_part(relname, '_', 3)::bigint) as starts_at,
       to_timestamp(split_part(relname, '_', 4)::bigint) as ends_at
from pg_inherits join pg_class on pg_class.oid = inhrelid
where inhparent = 'finished_jobs'::regclass and relname ~ '^finished_jobs_[0-9]+_[0-9]+$';

-- Partitions are sized for the shortest retention of completed jobs, so that no job stays much too
-- long. The view has no row if every retention of completed jobs is zero.
create or replace view partition_plan as
select keep, greatest(extract(epoch from keep) / 4, 5)::bigint as width
from retention
where starts_with(scope, 'completed') and keep > '0'
order by keep
limit 1;

-- Attaches the nearest missing partition, if any, and returns its name.
create or replace function attach_partition() returns text
language plpgsql
security definer
set lock_timeout = '20ms'
set search_path from current
as $$
declare
    keep interval := (select keep from partition_plan);
    width bigint := (select width from partition_plan);
    nearest bigint := floor(extract(epoch from now() + keep) / width) * width;
    lower timestamptz;
    upper timestamptz;
    partition text;
begin
    if keep is null or history_is_published() then
        return null;
    end if;
    for ahead in 0..16 loop
        lower := to_timestamp(nearest + ahead * width);
        upper := to_timestamp(nearest + (ahead + 1) * width);
        continue when exists (
            select from history_partitions where starts_at < upper and ends_at > lower
        );

        -- Rows with a long retention sit in the default partition, and expire in almost every
        -- range. If a range has few such rows, they are moved. If it has many, it gets no
        -- partition.
        continue when exists (
            select from finished_jobs_default
            where expires_at >= lower and expires_at < upper
            offset 5000
        );

        partition := format(
            'finished_jobs_%s_%s', nearest + ahead * width, nearest + (ahead + 1) * width
        );
        lock table finished_jobs in access exclusive mode;
        if to_regclass(partition) is not null then
            return null;
        end if;
        execute format(
            'create table %I (like finished_jobs, primary key (id, expires_at))', partition
        );
        execute format(
            'with moved as (
                delete from finished_jobs_default where expires_at >= $1 and expires_at < $2
                returning *
            ) insert into %I table moved', partition
        ) using lower, upper;
        execute format(
            'create index %I on %I (subject) where subject is not null',
            partition || '_subject', partition
        );
        execute format(
            'create index %I on %I (partition, id) where partition <> %L',
            partition || '_partition', partition, ''
        );
        execute format(
            'create index %I on %I (id) where state = %L',
            partition || '_discarded', partition, 'discarded'
        );
        execute format(
            'alter table finished_jobs attach partition %I for values from (%L) to (%L)',
            partition, lower, upper
        );
        return partition;
    end loop;
    return null;
end
$$;

-- Drops the oldest partition that has expired, or that is empty and was made for another retention
-- or by a clock that was ahead. Returns the partition's name, or null if it dropped none.
create or replace function drop_partition() returns text
language plpgsql
security definer
set lock_timeout = '20ms'
set search_path from current
as $$
declare
    partition record;
    used boolean;
begin
    if history_is_published() then
        return null;
    end if;
    for partition in
        select name, ends_at <= now() as expired from history_partitions
        where ends_at <= now()
           or extract(epoch from ends_at - starts_at) not in (select width from partition_plan)
           or starts_at > (select now() + keep + 18 * width * interval '1 s' from partition_plan)
        order by ends_at
    loop
        if not partition.expired then
            continue when pg_relation_size(to_regclass(partition.name)) is distinct from 0;
            lock table finished_jobs in access exclusive mode;
            used := pg_relation_size(to_regclass(partition.name)) > 0;
            exit when used;  -- A finish wrote to the partition before the lock was taken.
        end if;
        execute format('drop table if exists %I', partition.name);
        -- pg_dump lists the tables before it locks them, and fails if one has gone by then. This
        -- check comes last, so that only the commit lies between the check and the drop taking
        -- effect.
        if exists (
            select from pg_stat_activity
            where application_name = 'pg_dump' and datname = current_database()
        ) then
            raise lock_not_available using message = 'pg_dump is reading this database';
        end if;
        return partition.name;
    end loop;
    return null;
end
$$;

-- Deletes one batch of expired rows. Pass the previous batch's `reached` as p_from. Otherwise,
-- under an old snapshot, each batch would walk the dead rows of all earlier batches.
create or replace function prune_default_partition(
    p_limit integer, p_from timestamptz, out pruned bigint, out reached timestamptz
)
language plpgsql
security definer
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
begin
    with gone as (
        delete from finished_jobs_default where ctid = any(array(
            select ctid from finished_jobs_default
            where expires_at between coalesce(p_from, '-infinity') and now()
            order by expires_at
            limit p_limit
            for update skip locked
        ))
        returning expires_at
    )
    select count(*), max(expires_at) into pruned, reached from gone;
end
$$;
