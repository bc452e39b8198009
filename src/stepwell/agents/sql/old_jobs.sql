-- Giving each job that an earlier release stored its run as its subject. No job can finish during a
-- migration, so a large history is left to nodes, which work down from unlinked_history.up_to.

-- A step names its run in the first member of its arguments, and a follow-up has those of its step.
-- A JSON operator would fail on a NUL in any other member.
create or replace function run_named_by(p_worker text, p_follow_up jsonb, p_args json) returns text
language sql stable
return case when p_worker like '%.ended' or p_follow_up ->> 'worker' like '%.ended' then
    substring(left(p_args::text, 800) from '"run": ?("(?:[^"\\]|\\["\\])*")')::json #>> '{}'
end;

-- Links the next p_limit jobs of history, and returns whether any are left.
create or replace function link_old_jobs(p_limit integer) returns boolean
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    highest bigint := (select up_to from unlinked_history for update skip locked);
    next_highest bigint;
begin
    if highest is not null then
        next_highest := (
            select id from finished_jobs where id <= highest order by id desc offset p_limit limit 1
        );
        update finished_jobs set subject = run_named_by(worker, follow_up, args)
        where id > coalesce(next_highest, 0) and id <= highest
          and subject is null and run_named_by(worker, follow_up, args) is not null;
        delete from unlinked_history where next_highest is null;
        update unlinked_history set up_to = next_highest;
    end if;
    return exists (select from unlinked_history);
end
$$;

-- Links the jobs of these runs out of turn. It reads all the history that is yet to be linked.
create or replace function link_old_jobs_of(p_runs text[]) returns void
language plpgsql
as $$
declare
    highest bigint := (select up_to from unlinked_history where p_runs <> '{}' for share);
begin
    if highest is not null then
        update finished_jobs set subject = run_named_by(worker, follow_up, args)
        where id <= highest and subject is null
          and run_named_by(worker, follow_up, args) = any(p_runs);
    end if;
end
$$;

-- A migration has written this table's row. See replace_own_row.
create or replace trigger replace_own_row before insert on unlinked_history
for each row execute function replace_own_row('only_row');
alter table unlinked_history enable replica trigger replace_own_row;

-- Live jobs cannot wait, since their follow-ups take their subject. A small history need not.
do $$
begin
    if exists (select from unlinked_history) then
        update live_jobs set subject = run_named_by(worker, follow_up, args)
        where subject is null and run_named_by(worker, follow_up, args) is not null;
        insert into subject_signals (subject, name)
        select subject, name from waits join live_jobs on id = job_id where subject is not null
        on conflict do nothing;
        perform link_old_jobs(20000);
    end if;
end
$$;
