-- What a logical subscriber needs in order to follow the schema.
--
-- DDL is not replicated, and the first row of a table that a subscriber lacks stops it. So while a
-- publication covers history, no partition is added or dropped, and expired rows are deleted. They
-- are not truncated, because a publication through the partitioned table would leave that out.

-- pg_publication_tables would wait for other tables' locks, so this reads the catalogs behind it.
-- pg_publication_namespace exists only from PostgreSQL 15.
create or replace function history_is_published() returns boolean
language sql stable
set search_path from current
return exists (select from pg_publication where puballtables)
    or exists (
        select from pg_publication_rel
        where 'finished_jobs'::regclass in (prrelid, pg_partition_root(prrelid))
    )
    or exists (
        select from pg_depend
        where classid = to_regclass('pg_catalog.pg_publication_namespace')
          and refclassid = 'pg_namespace'::regclass
          and refobjid = (select relnamespace from pg_class where oid = 'finished_jobs'::regclass)
    );

-- Deletes one batch of rows from an expired partition that has to stay. Pass the previous batch's
-- `reached` as p_from, as for prune_default_partition.
create or replace function prune_published_partition(
    p_limit integer, p_from bigint, out pruned bigint, out reached bigint
)
language plpgsql
security definer
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    partition text;
begin
    pruned := 0;
    for partition in
        select name from history_partitions
        where ends_at <= now() and history_is_published()
        order by ends_at
    loop
        execute format(
            'with gone as (
                delete from %1$I where ctid = any(array(
                    select ctid from %1$I where id > $1 order by id limit $2 for update skip locked
                ))
                returning id
            ) select count(*), max(id) from gone', partition
        ) into pruned, reached using coalesce(p_from, 0), p_limit;
        exit when pruned > 0;
    end loop;
end
$$;

-- The partitions of a history that was too large for its migration to give it a primary key. The
-- view is empty once it has one. `is_indexed` is null until the leader begins the partition's index.
create or replace view unkeyed_partitions as
select part.oid, part.relname::text as name, indisvalid as is_indexed
from pg_inherits join pg_class part on part.oid = inhrelid
left join pg_class index
    on (index.relnamespace, index.relname) = (part.relnamespace, part.relname || '_pkey')
left join pg_index on indexrelid = index.oid
where inhparent = 'finished_jobs'::regclass
  and not exists (select from pg_index where indrelid = inhparent and indisprimary);

-- Makes history's primary key out of the partitions' indexes, once so little is left to index that
-- finishes can wait for it.
create or replace function key_history() returns void
language plpgsql
security definer
set lock_timeout = '20ms'
set search_path from current
as $$
declare
    partition record;
begin
    if (
        select sum(case when is_indexed then 0 else pg_relation_size(oid) end) < 32 * 2 ^ 20
        from unkeyed_partitions
    ) is not true then
        return;
    end if;
    lock table finished_jobs in access exclusive mode;
    for partition in select * from unkeyed_partitions loop
        if partition.is_indexed is not true then
            execute format('drop index if exists %I', partition.name || '_pkey');
        elsif not exists (select from pg_index where indrelid = partition.oid and indisprimary) then
            execute format(
                'alter table %I add primary key using index %I',
                partition.name, partition.name || '_pkey'
            );
        end if;
        execute format('alter table %I replica identity default', partition.name);
    end loop;
    if found then
        alter table finished_jobs add primary key (id, expires_at);
        drop index finished_jobs_id_idx;
    end if;
end
$$;

-- A migration writes its rows on a subscriber too, and the same rows then arrive from the
-- publisher. They replace the subscriber's own, instead of stopping it as duplicates. The triggers'
-- argument is the table's key, and they fire only for replicated rows.
create or replace function replace_own_row() returns trigger
language plpgsql
set search_path from current
as $$
begin
    execute format(
        'delete from %1$I where (%2$s) = (select %2$s from (select ($1).*) arrived)',
        tg_table_name, tg_argv[0]
    ) using new;
    return new;
end
$$;

do $$
declare
    written record;
begin
    for written in
        select * from (values
            ('migrations', 'layer, version'), ('installed_functions', 'signature'),
            ('churning_tables', 'name'), ('retention', 'scope')
        ) tables (name, key)
    loop
        execute format(
            'create or replace trigger replace_own_row before insert on %1$I
             for each row execute function replace_own_row(%2$L);
             alter table %1$I enable replica trigger replace_own_row', written.name, written.key
        );
    end loop;
end
$$;
