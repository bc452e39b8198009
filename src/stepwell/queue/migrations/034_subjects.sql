-- What a job works on, by which it can be found and erased. See sql/subjects.sql.

alter table live_jobs add column subject text collate "C";
alter table finished_jobs add column subject text collate "C";

create index live_jobs_subject on live_jobs (subject) where subject is not null;

-- Each partition of history has an index of its own. No job can finish during a migration, so a
-- large history is left to the leader, which builds the indexes concurrently.
do $$
declare
    partitions regclass[] := array(
        select inhrelid from pg_inherits where inhparent = 'finished_jobs'::regclass
    );
    partition text;
begin
    if (select sum(pg_relation_size(each)) from unnest(partitions) each) < 32 * 2 ^ 20 then
        for partition in select relname from pg_class where oid = any(partitions) loop
            execute format(
                'create index %I on %I (subject) where subject is not null',
                partition || '_subject', partition
            );
        end loop;
    end if;
end
$$;

-- The signals that a subject's jobs have asked for. Unlike a wait, a row outlives its job.
create table subject_signals (
    subject text collate "C" not null,
    name    text not null,
    primary key (subject, name)
);
create index subject_signals_name on subject_signals (name);

insert into churning_tables (name) values ('subject_signals');

alter table subject_signals set (
    autovacuum_vacuum_scale_factor = 0, toast.autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_threshold = 100, toast.autovacuum_vacuum_threshold = 100,
    autovacuum_vacuum_cost_delay = 0, toast.autovacuum_vacuum_cost_delay = 0,
    vacuum_truncate = false, toast.vacuum_truncate = false
);
