-- Unique jobs: taking a key at enqueue, and freeing it when the job ends.

create or replace function unique_key_of(p_job jsonb) returns bytea
language plpgsql immutable
as $$
declare
    rule jsonb := p_job -> 'unique';
    args jsonb;
begin
    if rule ? 'key' then
        return sha256(convert_to('key ' || (rule ->> 'key'), 'UTF8'));
    end if;
    args := comparable(coalesce(p_job ->> 'key_args', p_job ->> 'args')::json);
    if rule ? 'shape' then
        args := in_shape(args, rule -> 'shape');
    end if;
    if rule ? 'omit' then
        args := args - array(select jsonb_array_elements_text(rule -> 'omit'));
    end if;
    if rule ? 'args' then
        select jsonb_object_agg(name, args -> name) into args
        from jsonb_array_elements_text(rule -> 'args') name;
    end if;
    return sha256(convert_to(
        jsonb_build_array(coalesce(rule -> 'names' -> 0, p_job -> 'worker'), args)::text, 'UTF8'
    ));
end
$$;

-- Returns whether the job that holds a key (the holder) makes p_job a duplicate. For a debounce or
-- a throttle, it also updates the holder. Only a job that is resolved late has `created_at`.
create or replace function holder_blocks(p_held unique_keys, p_job jsonb, p_notify boolean)
returns boolean
language plpgsql
as $$
declare
    states jsonb := p_job -> 'unique' -> 'states';
    conflict text := p_job -> 'unique' ->> 'on_conflict';
    holder live_jobs;
begin
    if p_held.expires_at <= coalesce((p_job ->> 'created_at')::timestamptz, clock_timestamp()) then
        return false;
    elsif p_held.ended_as is not null then
        return states ? p_held.ended_as;
    elsif exists (
        -- A finish changes a job and its key together, so the holder was deleted by hand.
        select from unique_keys
        where key = p_held.key and job_id = p_held.job_id and ended_as is null
          and not exists (select from live_jobs where id = p_held.job_id)
    ) then
        return false;
    end if;

    if conflict <> 'ignore' or not states ? 'executing' then
        -- The caller relies on the holder starting after the caller commits, so lock the holder
        -- against claims until then. Never wait for this lock: a finish locks the job first and the
        -- key second.
        select * into holder from live_jobs
        where id = p_held.job_id and token is null and on_cancel is null
        for update skip locked;
        if holder.id is null then
            return states ? 'executing';
        elsif not states ? state_of(holder) then
            return false;
        end if;
        if conflict <> 'ignore' and is_for_worker(p_job, holder.worker)
            and holder.created_at <= coalesce((p_job ->> 'created_at')::timestamptz, 'infinity')
        then
            update live_jobs
            -- The holder is new work now, so reset what its earlier attempts saved or used up.
            set args = (p_job ->> 'args')::json, meta = (p_job ->> 'meta')::json,
                tags = nullif(array(
                    select jsonb_array_elements_text(nullif(p_job -> 'tags', 'null'))
                ), '{}'),
                trace = p_job ->> 'trace', due_at = (p_job ->> 'due_at')::timestamptz,
                weight = coalesce((p_job ->> 'weight')::integer, 1),
                checkpoint = null, progress = null, enqueued_once = null, failures = 0, rescues = 0,
                run_at = case conflict when 'throttle' then run_at else due_time(
                    (p_job ->> 'at')::timestamptz, (p_job ->> 'delay')::float8, clock_timestamp()
                ) end,
                timed_at = case when conflict = 'throttle' then timed_at
                                when p_job ->> 'at' is null then clock_timestamp() end
            where id = holder.id
            returning * into holder;
        end if;
        perform wake(
            array[(holder.queue, holder.priority, holder.run_at, holder.id, holder.partition)::place],
            p_notify
        );
        return true;
    end if;

    -- If there is no row, the holder has just ended, and was executing when its key was read.
    select * into holder from live_jobs where id = p_held.job_id;
    return holder.id is null or holder.on_cancel is not null or states ? state_of(holder);
end
$$;

-- Gives the key to the new job and returns the new job's id. If the new job is a duplicate, returns
-- the holder's id instead.
create or replace function take_unique_key(p_key bytea, p_job jsonb, p_notify boolean)
returns bigint
language plpgsql
as $$
declare
    new_id bigint := p_job ->> 'id';
    rule jsonb := p_job -> 'unique';
    expiry timestamptz := coalesce((p_job ->> 'created_at')::timestamptz, clock_timestamp())
        + make_interval(secs => (rule ->> 'period')::float8);
    held unique_keys;
begin
    loop
        -- This waits for any transaction that is inserting the same key, and raises no error
        -- whether that transaction commits or rolls back.
        insert into unique_keys (key, job_id, expires_at) values (p_key, new_id, expiry)
        on conflict do nothing;
        exit when found;

        -- A plain duplicate locks nothing, so an open transaction cannot hold up a finish.
        if rule ->> 'on_conflict' = 'ignore' and rule -> 'states' ? 'executing' then
            select * into held from unique_keys where key = p_key;
        else
            select * into held from unique_keys where key = p_key for update;
        end if;
        continue when not found;
        if holder_blocks(held, p_job, p_notify) then
            return held.job_id;
        end if;

        update unique_keys set job_id = new_id, expires_at = expiry, ended_as = null,
                               timed_at = default
        where key = p_key and job_id = held.job_id;
        exit when found;
    end loop;
    return new_id;
end
$$;

-- Returns `job` as it is after `later`, a job with the same key, has debounced or throttled it.
create or replace function with_duplicate(job jsonb, later jsonb) returns jsonb
language sql stable
return case
    when not is_for_worker(later, job ->> 'worker') or later -> 'unique' ->> 'on_conflict' = 'ignore'
    then job
    else job || jsonb_build_object(
        'args', later -> 'args', 'meta', later -> 'meta', 'due_at', later -> 'due_at',
        'tags', later -> 'tags', 'weight', later -> 'weight'
    ) || case later -> 'unique' ->> 'on_conflict'
        when 'debounce' then jsonb_build_object('at', later -> 'at', 'delay', later -> 'delay')
        else '{}'
    end
end;

-- Gives every job its id, and marks the duplicates. Keys are taken in sorted order, so that two
-- batches cannot deadlock. Among jobs with the same key the first wins, as if they had been
-- enqueued one by one.
create or replace function resolve_unique(p_jobs jsonb, p_notify boolean) returns jsonb
language plpgsql
as $$
declare
    resolved jsonb[];
    rival record;
    winner_id bigint;
begin
    if exists (select from published_workers where definition ? 'names') then
        p_jobs := with_published_names(p_jobs);
    end if;
    resolved := array(
        select jsonb_build_object('id', coalesce((job ->> 'id')::bigint, nextval('job_ids'))) || job
        from jsonb_array_elements(p_jobs) job
    );
    for rival in
        select key, array_agg(position order by position) as positions
        from unnest(resolved) with ordinality given (job, position), unique_key_of(job) key
        where job ? 'unique'
        group by key
        order by key
    loop
        declare
            job jsonb := resolved[rival.positions[1]];
            other bigint;
            joined bigint[];  -- The jobs that a `then` job waits for.
        begin
            foreach other in array rival.positions[2:] loop
                job := with_duplicate(job, resolved[other]);
            end loop;
            foreach other in array rival.positions loop
                if resolved[other] ? 'join_ids' then
                    joined := joined || (resolved[other] ->> 'id')::bigint;
                end if;
            end loop;
            loop
                if job -> 'unique' ?| '{names,omit}' then
                    winner_id := take_after_former_keys(rival.key, job, p_notify);
                else
                    winner_id := take_unique_key(rival.key, job, p_notify);
                end if;
                exit when joined is null;
                if winner_id = (job ->> 'id')::bigint then
                    update join_results set job_id = winner_id
                    where id = any(array_remove(joined, winner_id));
                    exit;
                end if;
                -- A holder that has just ended, and left no result to read, has freed the key.
                exit when join_holder(joined, winner_id, rival.key);
            end loop;
            foreach other in array rival.positions loop
                resolved[other] := jsonb_build_object(
                    'id', winner_id, 'duplicate', true, 'join_ids', resolved[other] -> 'join_ids'
                );
            end loop;
            if winner_id = (job ->> 'id')::bigint then
                resolved[rival.positions[1]] := job || jsonb_build_object('uniqueness',
                    ((job -> 'unique') - '{args,names,omit,former_keys,shape}'::text[])
                    || jsonb_build_object('key', rival.key)
                );
            end if;
        end;
    end loop;
    return to_jsonb(resolved);
end
$$;

-- Frees an ended job's key, or keeps the key if the job's rule lists the state that it ended in.
create or replace function release_unique_key(
    p_id bigint, p_uniqueness jsonb, p_state text, p_kept_until timestamptz
) returns void
language plpgsql
as $$
begin
    if p_uniqueness -> 'states' ? p_state then
        update unique_keys
        set ended_as = p_state, expires_at = coalesce(expires_at, p_kept_until),
            timed_at = case when expires_at is null then clock_timestamp() else timed_at end
        where key = (p_uniqueness ->> 'key')::bytea and job_id = p_id;
    else
        delete from unique_keys where key = (p_uniqueness ->> 'key')::bytea and job_id = p_id;
    end if;
end
$$;

create or replace function prune_unique_keys(p_limit integer) returns bigint
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    pruned bigint;
begin
    delete from unique_keys where key = any(array(
        select key from unique_keys where ended_as is not null and expires_at < now()
        limit p_limit for update skip locked
    ));
    get diagnostics pruned = row_count;
    return pruned;
end
$$;
