-- Primary keys for wake-ups and history, in place of the indexes that they had. A logical subscriber
-- needs one to find the row that a delete means: it cannot compare json, and it would read a whole
-- table for each wake-up.

-- Every finish and enqueue locks this table first, so none of them can hold the tables below.
lock table live_jobs in access exclusive mode;

alter table wakeups
    add column number bigint generated always as identity (cache 1000),
    add primary key (xid, number),
    replica identity default;
drop index wakeups_xid;

-- No job can finish during a migration, so a large history is left to the leader, which builds the
-- indexes concurrently. See key_history in sql/replication.sql.
do $$
declare
    partitions regclass[] := array(
        select inhrelid from pg_inherits where inhparent = 'finished_jobs'::regclass
    );
    partition regclass;
begin
    if (select sum(pg_relation_size(each)) from unnest(partitions) each) < 32 * 2 ^ 20 then
        alter table finished_jobs add primary key (id, expires_at);
        drop index finished_jobs_id_idx;
        foreach partition in array partitions loop
            execute format('alter table %s replica identity default', partition);
        end loop;
    end if;
end
$$;
