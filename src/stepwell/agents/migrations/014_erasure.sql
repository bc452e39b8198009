-- Links from a conversation to all that is stored for it, so that it can be erased.

-- The prompt snapshots that each conversation has used. See sql/setups.sql.
create table setup_uses (
    number          bigint generated always as identity,
    conversation_id text not null,
    hash            text not null,
    primary key (conversation_id, hash)
);
create index setup_uses_of_setup on setup_uses (hash, number);

insert into setup_uses (conversation_id, hash)
select distinct conversation_id, setup from runs where setup in (select hash from setups);

-- No run reads these: their conversations were deleted, or handed to another agent.
delete from setups where not exists (select from setup_uses where hash = setups.hash);
drop index setups_by_use;

-- The subject of a run's job is the run. Earlier jobs name it only in their arguments, where it is
-- the first member of a step's. A JSON operator would fail on a NUL in any other member.
do $$
declare
    jobs text;
begin
    if exists (select from runs) then
        foreach jobs in array '{live_jobs,finished_jobs}'::text[] loop
            execute format($link$
                update %I job set subject = run.id from runs run
                where (job.worker like '%%.ended' or job.follow_up ->> 'worker' like '%%.ended')
                  and to_json(run.id)::text
                      = substring(left(job.args::text, 2000) from '"run": ?("(?:[^"\\]|\\.)*")')
            $link$, jobs);
        end loop;
    end if;
end
$$;

insert into subject_signals (subject, name)
select distinct subject, name from waits join live_jobs on id = job_id where subject is not null;

insert into churning_tables (name) values ('setup_uses');

alter table setup_uses set (
    autovacuum_vacuum_scale_factor = 0, toast.autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_threshold = 100, toast.autovacuum_vacuum_threshold = 100,
    autovacuum_vacuum_cost_delay = 0, toast.autovacuum_vacuum_cost_delay = 0,
    vacuum_truncate = false, toast.vacuum_truncate = false
);
