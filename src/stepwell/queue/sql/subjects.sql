-- Subjects. A job's subject names what it works on, and means nothing to the queue. A follow-up has
-- the subject of the job that ended. Erasing a subject removes its jobs and all that they stored.

-- The partitions of history that lack the index on subjects. `is_indexed` is null until the leader
-- begins the index, and false until it is valid.
create or replace view partitions_without_subjects as
select part.oid, part.relname::text as name, indisvalid as is_indexed
from pg_inherits join pg_class part on part.oid = inhrelid
left join pg_class index
    on (index.relnamespace, index.relname) = (part.relnamespace, part.relname || '_subject')
left join pg_index on indexrelid = index.oid
where inhparent = 'finished_jobs'::regclass and indisvalid is not true;

create or replace function live_jobs_of(p_subjects text[]) returns bigint[]
language plpgsql stable
as $$
begin
    return array(select id from live_jobs where subject = any(p_subjects));
end
$$;

-- Locks the subjects' live jobs without waiting, so it may be called out of the lock order. Returns
-- whether it got them all.
create or replace function try_lock_subjects(p_subjects text[]) returns boolean
language plpgsql
as $$
declare
    locked bigint[] := array(
        select id from live_jobs where subject = any(p_subjects) for update skip locked
    );
begin
    return live_jobs_of(p_subjects) <@ locked;
end
$$;

-- Deletes the subjects' jobs, live or ended, with no follow-up. An executing job loses its claim,
-- so it can store nothing afterwards. A signal goes too, unless it concerns another job or subject.
-- The caller has locked the live jobs.
create or replace function erase_subjects(p_subjects text[], p_notify boolean) returns void
language plpgsql
as $$
declare
    live bigint[] := live_jobs_of(p_subjects);
    names text[] := array(select name from waits where job_id = any(live));
begin
    -- An operator's retry may revive an ended job, until that job is deleted.
    loop
        update live_jobs set follow_up = null where id = any(live);
        perform delete_jobs(
            live || array(select id from finished_jobs where subject = any(p_subjects)), p_notify
        );
        live := live_jobs_of(p_subjects);
        exit when live = '{}';
    end loop;

    with gone as (delete from subject_signals where subject = any(p_subjects) returning name)
    select names || array_agg(name) into names from gone;
    -- Of two erasures that share a signal, the second must see that the first has let go of it.
    perform from signals where name = any(names) order by name for update;
    delete from signals
    where name = any(names)
      and (select true from waits where name = signals.name limit 1) is null
      and (select true from subject_signals where name = signals.name limit 1) is null;
end
$$;
