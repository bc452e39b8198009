-- Published workers: how nodes store their workers' definitions, and how a job that is enqueued by
-- name takes its options from them.
--
-- Such a job has the key `given`, which lists the fields that its call set. A listed field that the
-- job lacks was set to none. A job without `given` is complete, and its worker is not looked up.

-- Stores p_definitions, an object by name, and returns the node's generation. A starting node has
-- none yet, and draws the highest. A row yields only to a generation that is at least its own,
-- unless no node of its generation is registered.
create or replace function publish_workers(p_node bigint, p_generation bigint, p_definitions jsonb)
returns bigint
language plpgsql
set lock_timeout = 0
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    own bigint := coalesce(p_generation, nextval('generations'));
begin
    update nodes set generation = own where id = p_node and generation is null;

    insert into published_workers as stored (generation, published_at, name, definition)
    select own, now(), key, value from jsonb_each(p_definitions) order by key
    on conflict (name) do update
    set generation = own, definition = excluded.definition,
        published_at = case stored.definition when excluded.definition then stored.published_at
                                              else excluded.published_at end
    where stored.generation <= own
       or stored.generation <> all(array(select generation from nodes where generation is not null));
    return own;
end
$$;

-- Deletes the rows of workers that were removed in favour of one of a node's prefixes, which they
-- would otherwise hide for ever. A row with no node may also be that of another application that is
-- down. So it goes only if it is of a generation whose other rows this node has replaced, or if this
-- node would run its jobs anyway.
create or replace function withdraw_workers(p_node bigint, p_prefixes text[], p_replaced bigint[])
returns void
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    node nodes := (select nodes from nodes where id = p_node);
begin
    delete from published_workers
    where name ^@ any(p_prefixes) and name <> all(node.workers)
      and generation <> all(array(select generation from nodes where generation is not null))
      and (generation = any(p_replaced) or not definition ? 'encrypted'
           and node.queues ? coalesce(definition #>> '{options,queue}', 'default'));
end
$$;

-- Returns the row for a job's worker name, by a node's rule: the exact name, or else the longest
-- prefix. All its fields are null if there is none.
create or replace function published_worker(p_name text) returns published_workers
language plpgsql stable
as $$
declare
    worker published_workers;
begin
    select * into worker from published_workers where name = p_name;
    if not found then
        select * into worker from published_workers
        where right(name, 1) = '*' and starts_with(p_name, left(name, -1))
        order by length(name) desc limit 1;
    end if;
    return worker;
end
$$;

-- Returns an object with the definition for each of the names that has one.
create or replace function definitions_of(p_names text[]) returns jsonb
language plpgsql stable
as $$
begin
    return (
        select coalesce(jsonb_object_agg(wanted, worker.definition), '{}')
        from (select distinct unnest(p_names)) names (wanted), published_worker(wanted) worker
        where worker.name is not null
    );
end
$$;

-- The entry point for clients. Both ways the JSON is UTF-8 bytes, because the caller's connection
-- may have any encoding.
create or replace function look_up_workers(p_names bytea) returns bytea
language plpgsql stable
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
begin
    return convert_to(definitions_of(array(
        select jsonb_array_elements_text(convert_from(p_names, 'UTF8')::jsonb)
    ))::text, 'UTF8');
end
$$;

-- Marks a job as enqueued by name, with the fields that it has as the ones that were given. A null
-- field sets its option to none.
create or replace function by_name(p_job jsonb) returns jsonb
language plpgsql immutable
as $$
begin
    return jsonb_build_object('given', array(
        select jsonb_object_keys(p_job - '{worker,args}'::text[])
        union
        select unnest('{delay,at}'::text[]) where p_job ?| '{delay,at}'
    )) || jsonb_strip_nulls(p_job);
end
$$;

-- Returns the job with its worker's options in the fields that its call did not give.
create or replace function with_options(p_job jsonb, p_definition jsonb) returns jsonb
language plpgsql immutable
as $$
declare
    given text[] := array(select jsonb_array_elements_text(p_job -> 'given'));
    options jsonb := (p_definition -> 'options') - given;
    by_argument boolean := p_definition ? 'partition_by' and 'partition' <> all(given);
    args jsonb;
begin
    if by_argument or p_definition ? 'defaults' and (p_job || options) ? 'unique' then
        args := in_shape(
            comparable(coalesce(p_job ->> 'key_args', p_job ->> 'args')::json), p_definition -> 'shape'
        );
    end if;
    if by_argument then
        options := options || jsonb_strip_nulls(
            jsonb_build_object('partition', partition_by_argument(args, p_definition))
        );
    end if;
    if 'on_conflict' = any(given) then
        options := jsonb_set(options, '{unique,on_conflict}', '"ignore"');
    end if;
    -- A client refuses these mixtures if it knows the worker. Here no caller is left to tell, and
    -- the job's place among other jobs comes first.
    if p_job ? 'waiting_for' then
        options := options - '{unique,sequence}'::text[];
    elsif p_job ? 'workflow_id' then
        options := options - 'unique';
    end if;

    p_job := (p_job - 'given') || options;
    if p_job ? 'unique' and not p_job -> 'unique' ? 'key' then
        -- Not jsonb_strip_nulls, which would also strip a default of null from the shape.
        p_job := jsonb_set(p_job, '{unique}', (p_job -> 'unique') || (
            select coalesce(jsonb_object_agg(key, value), '{}') from (values
                ('shape', p_definition -> 'shape'),
                ('omit', equal_to_defaults(args, p_definition -> 'defaults'))
            ) more (key, value) where value is not null
        ));
    end if;
    return p_job;
end
$$;

-- Completes one job by name. If its worker is not published, the job is marked as unresolved.
create or replace function complete_job(p_job jsonb, p_definition jsonb) returns jsonb
language plpgsql stable
as $$
begin
    if p_definition is null then
        return p_job || jsonb_build_object('unresolved', jsonb_strip_nulls(jsonb_build_object(
            'given', p_job -> 'given', 'unique', p_job -> 'unique'
        )));
    end if;
    -- A follow-up is given its arguments by the database, which copies stored values as they are.
    if p_definition ? 'encrypted' and not p_job -> 'given' ? 'ended' then
        raise invalid_parameter_value using message = format(
            'stepwell: the worker "%s" is encrypted, and SQL has no key: enqueue its jobs from '
            'Python or with "stepwell enqueue", where the encryption keys are set', p_job ->> 'worker'
        );
    end if;
    p_job := with_options(p_job, p_definition);
    if p_definition ? 'partition_by' and p_job ->> 'partition' !~ '^[^[:cntrl:]]{1,128}$' then
        raise invalid_parameter_value using message = format(
            'stepwell: %s: the argument "%s" is its partition, so it must be 1 to 128 printable '
            'characters', p_job ->> 'worker', p_definition ->> 'partition_by'
        );
    end if;
    return p_job;
end
$$;

create or replace function resolve_workers(p_jobs jsonb) returns jsonb
language plpgsql stable
as $$
declare
    definitions jsonb := definitions_of(array(
        select job ->> 'worker' from jsonb_array_elements(p_jobs) job where job ? 'given'
    ));
begin
    -- A job must not join its worker's sequence ahead of earlier jobs that are still unresolved.
    definitions := definitions - array(
        select key from jsonb_each(definitions)
        where value -> 'options' ? 'sequence' and not value ? 'encrypted'
          and (select true from live_jobs where unresolved is not null and worker = key limit 1)
    );
    return (
        select jsonb_agg(case when job ? 'given'
            then complete_job(job, definitions -> (job ->> 'worker')) else job
        end)
        from jsonb_array_elements(p_jobs) job
    );
end
$$;

create or replace view workers as
select name, coalesce(definition -> 'names' ->> 0, name) as current_name,
       coalesce(queue, 'default') as queue, coalesce(priority, 5) as priority,
       coalesce(max_attempts, 20) as max_attempts, make_interval(secs => timeout) as timeout,
       make_interval(secs => delay) as delay, at, "unique" as uniqueness,
       coalesce(tags, '{}') as tags, coalesce(meta, '{}')::json as meta,
       follow_up ->> 'worker' as follow_up, partition,
       definition ->> 'partition_by' as partition_by, coalesce(weight, 1) as weight, sequence,
       case when halts then 'halt' else 'continue' end as sequence_failure,
       case when continue_trace then 'continue' else 'link' end as trace,
       definition ? 'encrypted' as encrypted, published_at
from published_workers, jsonb_to_record(definition -> 'options') as (
    queue text, priority integer, max_attempts integer, timeout float8, delay float8,
    at timestamptz, "unique" jsonb, tags text[], meta text, follow_up jsonb, partition text,
    weight integer, sequence text, halts boolean, continue_trace boolean
);
