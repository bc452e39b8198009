-- Former keys: those under which an earlier copy of a unique job may be stored. A job holds only its
-- current key, and is a duplicate under any of them.
--
-- If the worker was renamed, the job's rule lists its `names`, the current one first. The rule's
-- `omit` lists the arguments that the key leaves out because they equal their defaults. They were in
-- the key of a job that was enqueued under other defaults, or by an earlier release.

-- Returns all the names of a job that is enqueued as p_name, or null if its worker has only one.
create or replace function names_of(p_name text) returns jsonb
language plpgsql stable
as $$
declare
    worker published_workers := published_worker(p_name);
begin
    if worker.name = p_name then
        return worker.definition -> 'names';
    end if;
    return (
        select jsonb_agg(left(name, -1) || substr(p_name, length(worker.name)))
        from jsonb_array_elements_text(worker.definition -> 'names') name
        where right(name, 1) = '*'
    );
end
$$;

-- Adds the published names to those that each unique job has brought. In a rolling deploy, either
-- the client or the nodes may be the first to know of a rename.
create or replace function with_published_names(p_jobs jsonb) returns jsonb
language plpgsql stable
as $$
declare
    published jsonb := (
        select jsonb_strip_nulls(jsonb_object_agg(worker, names_of(worker)))
        from (
            select distinct job ->> 'worker' from jsonb_array_elements(p_jobs) job
            where job ? 'unique'
        ) named (worker)
    );
begin
    if published = '{}' then
        return p_jobs;
    end if;
    return (
        select jsonb_agg(case when names is null or job #> '{unique,names}' @> names then job else
            jsonb_set(job, '{unique,names}', names || coalesce(job #> '{unique,names}', '[]'))
        end)
        from jsonb_array_elements(p_jobs) job,
             lateral (select published -> (job ->> 'worker')) known (names)
    );
end
$$;

-- Returns whether p_worker is one of the names of p_job's worker.
create or replace function is_for_worker(p_job jsonb, p_worker text) returns boolean
language sql immutable
return p_job ->> 'worker' = p_worker or coalesce(p_job -> 'unique' -> 'names' ? p_worker, false);

-- Like take_unique_key, but first looks for a holder under the former keys. It takes each
-- of them and gives it back, because only taking a key waits for an open transaction that has it.
-- An encrypted job brings its keys in `former_keys`, since only a client can make them.
create or replace function take_after_former_keys(p_key bytea, p_job jsonb, p_notify boolean)
returns bigint
language plpgsql
as $$
declare
    former bytea;
    holder_id bigint;
begin
    for former in
        select unique_key_of(jsonb_set(job, '{unique,names}', jsonb_build_array(name)))
        from jsonb_array_elements(
                 coalesce(p_job #> '{unique,names}', jsonb_build_array(p_job -> 'worker'))
             ) name,
             (select p_job union select p_job #- '{unique,omit}') forms (job)
        union
        select unique_key_of(jsonb_set(p_job, '{unique,key}', key))
        from jsonb_array_elements(p_job #> '{unique,former_keys}') key
        except
        select p_key
        order by 1
    loop
        holder_id := take_unique_key(former, p_job, p_notify);
        if holder_id <> (p_job ->> 'id')::bigint then
            return holder_id;
        end if;
        delete from unique_keys where key = former;
    end loop;
    return take_unique_key(p_key, p_job, p_notify);
end
$$;
