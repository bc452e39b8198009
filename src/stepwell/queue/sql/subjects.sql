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

-- The subjects' cancelled jobs that still head their sequences: see keep_heads_until_stopped.
create or replace function stopping_jobs_of(p_subjects text[]) returns bigint[]
language plpgsql stable
as $$
begin
    return array(
        select job_id from turns where stopping_on is not null
          and (select subject from finished_jobs where id = job_id) = any(p_subjects)
    );
end
$$;

-- Stops the work that jobs had begun on their subjects, in the commit that cancels or discards the
-- jobs. p_functions gives each subject's `on_cancel`, which takes a list of subjects.
create or replace function stop_subjects(p_functions jsonb, p_notify boolean) returns void
language plpgsql
as $$
declare
    function_name text;
    subjects text[];
begin
    for function_name, subjects in
        select value, array_agg(key) from jsonb_each_text(p_functions) group by 1 order by 1
    loop
        execute format('select %I($1, $2)', function_name) using subjects, p_notify;
    end loop;
end
$$;

-- Locks the subjects' live jobs and their sequences without waiting, so it may be called out of the
-- lock order. Returns whether it got them all.
create or replace function try_lock_subjects(p_subjects text[]) returns boolean
language plpgsql
as $$
declare
    locked bigint[] := array(
        select id from live_jobs where subject = any(p_subjects) for update skip locked
    );
    ids bigint[] := locked || stopping_jobs_of(p_subjects);
    keys text[] := array(select key from turns where job_id = any(ids));
begin
    return live_jobs_of(p_subjects) <@ locked
       and keys <@ array(select key from sequences where key = any(keys) for update skip locked);
end
$$;

-- Returns whether a live job still has to read the result of one of the subjects' jobs.
create or replace function subjects_needed(p_subjects text[]) returns boolean
language plpgsql
as $$
begin
    return exists (
        select from join_results kept
        where subject = any(p_subjects) and (select true from live_jobs where id = kept.waiter)
    ) or still_needed(array(
        select id from finished_jobs
        where subject = any(p_subjects) and expires_at = 'infinity' and state = 'completed'
    )) <> '{}';
end
$$;

-- Removes all that the ended jobs of workflows among p_ids have stored, and returns their ids. Each
-- keeps its row and its state, so that its workflow still adds up, but cannot be retried. The caller
-- has locked the workflows.
create or replace function erase_members(p_ids bigint[], p_notify boolean) returns bigint[]
language plpgsql
as $$
declare
    ids bigint[];
    workflow_ids bigint[];
begin
    with emptied as (
        update finished_jobs
        set args = '{}', result = null, checkpoint = null, progress = null, meta = null, tags = null,
            follow_up = null, unresolved = null, enqueued_once = null, trace = null, awaiting = null,
            sequence = null, partition = '', subject = null,
            errors = jsonb_build_array(result_not_stored(attempt, 'it was erased')
                || case when state = 'completed' then '{}' else '{"type": "Erased"}' end::jsonb)
        where id = any(p_ids) and expires_at = 'infinity'
        returning id, workflow_id
    )
    select array_agg(id), array_agg(workflow_id) into ids, workflow_ids from emptied;
    for i in 1..coalesce(cardinality(ids), 0) loop
        update workflow_jobs set erased = true where workflow_id = workflow_ids[i] and job_id = ids[i];
    end loop;
    if ids is not null then
        perform resume_sequences(ids, p_notify);
    end if;
    return ids;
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
    ids bigint[];
    members bigint[];
    names text[] := array(select name from waits where job_id = any(live));
begin
    -- An operator's retry may revive an ended job, until that job is deleted.
    loop
        update live_jobs set follow_up = null where id = any(live);
        ids := live || array(select id from finished_jobs where subject = any(p_subjects));
        perform cancel_jobs(ids, p_notify);
        members := erase_members(ids, p_notify);
        perform delete_jobs(array(select unnest(ids) except select unnest(members)), p_notify);
        live := live_jobs_of(p_subjects);
        exit when live = '{}';
    end loop;

    update join_results
    set result = null, subject = null, error = result_not_stored(0, 'it was erased')
    where subject = any(p_subjects);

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
