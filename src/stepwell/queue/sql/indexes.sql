-- Indexes on tables that may be large by the time a release wants them. No job can finish during a
-- migration, so it builds only those of small tables. The leader builds the others concurrently.

-- Jobs by partition, and discarded jobs. Any other job has no entry, so its finish writes none.
create or replace view job_indexes as
select relname || '_partition' as name, relname::text as relation,
       $$(partition, id) where partition <> ''$$ as definition
from pg_class
where oid = 'live_jobs'::regclass
   or oid in (select inhrelid from pg_inherits where inhparent = 'finished_jobs'::regclass)
union all
select relname || '_discarded', relname::text, $$(id) where state = 'discarded'$$
from pg_inherits join pg_class on pg_class.oid = inhrelid
where inhparent = 'finished_jobs'::regclass;

create or replace function index_if_small(p_name text, p_table text, p_definition text) returns void
language plpgsql
as $$
begin
    if to_regclass(quote_ident(p_name)) is null and (
        -- The partitions of history count together.
        select coalesce(sum(pg_relation_size(relid)), pg_relation_size(quote_ident(p_table)))
        from pg_partition_tree(pg_partition_root(quote_ident(p_table)))
    ) < 32 * 2 ^ 20 then
        execute format('create index %I on %I %s', p_name, p_table, p_definition);
    end if;
end
$$;

do $$
begin
    perform index_if_small(name, relation, definition) from job_indexes;
end
$$;
