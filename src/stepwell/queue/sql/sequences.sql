-- Sequences: among the jobs with the same key, only the first (the head) can be claimed. The other
-- jobs are in the state `waiting`, so claims never scan them.
--
-- The table `turns` has a row for each job of a sequence, with its position. In that name, and in
-- those of the two functions that nodes call, a turn is a job's place in its sequence.
--
-- A key has a row in `sequences` exactly while it has a head. Any transaction that adds a job to a
-- sequence or removes one locks that row.

-- Appends jobs to their sequences, in the order given. Returns the ids of the jobs that must wait.
-- A retried job that remained the head when it ended keeps its place as the head.
create or replace function append_to_sequences(p_ids bigint[], p_keys text[]) returns bigint[]
language plpgsql
as $$
declare
    opened jsonb;
    behind bigint[];
begin
    -- An existing row is locked, and not written.
    with inserted as (
        insert into sequences (key) select distinct key from unnest(p_keys) key order by key
        on conflict (key) do update set key = excluded.key where false
        returning key
    )
    select coalesce(jsonb_object_agg(key, true), '{}') into opened from inserted;

    with resumed as (
        update turns set halted = false, stopping_on = null where job_id = any(p_ids)
    ), placed as (
        insert into turns (job_id, key)
        select id, key from unnest(p_ids, p_keys) given (id, key)
        where (select true from turns where job_id = id) is null
        returning job_id, key, position
    )
    select array_agg(job_id) into behind
    from (select *, row_number() over (partition by key order by position) from placed) ranked
    where row_number > 1 or not opened ? key;
    return behind;
end
$$;

-- Appends new jobs to their sequences. Returns p_jobs for insert_jobs, with every job that is
-- behind a head marked as waiting.
create or replace function resolve_sequences(p_jobs jsonb) returns jsonb
language plpgsql
as $$
declare
    behind jsonb;
begin
    select jsonb_agg(
        job || jsonb_build_object('id', coalesce((job ->> 'id')::bigint, nextval('job_ids')))
    ) into p_jobs
    from jsonb_array_elements(p_jobs) job;

    select occurrences(
        append_to_sequences(array_agg((job ->> 'id')::bigint), array_agg(job ->> 'sequence'))
    )
    into behind
    from jsonb_array_elements(p_jobs) job where job ? 'sequence';

    return (
        select jsonb_agg(case when behind ? (job ->> 'id') then job || '{"waiting_for": 1}' else job end)
        from jsonb_array_elements(p_jobs) job
    );
end
$$;

-- Removes jobs from their sequences. p_heads lists the removed jobs that were heads, and the job
-- after each head is released.
create or replace function remove_from_sequences(p_ids bigint[], p_heads bigint[], p_notify boolean)
returns void
language plpgsql
as $$
declare
    held turns[] := array(select job from turns job where job_id = any(p_heads));
    following bigint[];
    emptied text[];
begin
    delete from turns where job_id = any(p_ids);

    -- Starting from the head's position keeps the scan off the dead rows of earlier jobs.
    select array_agg(next.job_id) filter (where next.job_id is not null),
           array_agg(head.key) filter (where next.job_id is null)
    into following, emptied
    from unnest(held) head
    left join lateral (
        select job_id from turns where key = head.key and position > head.position
        order by position limit 1
    ) next on true;

    if emptied is not null then
        delete from sequences where key = any(emptied);
    end if;
    if following is not null then
        perform release_joins(occurrences(following), p_notify);
    end if;
end
$$;

create or replace function end_sequence_jobs(p_endings ending[], p_notify boolean) returns void
language plpgsql
as $$
declare
    keys text[];
    halting bigint[];
    leaving bigint[];
    heads bigint[];
begin
    select array_agg(sequence), array_agg(id) filter (where halt),
           array_agg(id) filter (where not halt),
           array_agg(id) filter (where not halt and not was_waiting)
    into keys, halting, leaving, heads
    from unnest(p_endings), lateral (select halts and state = 'discarded' as halt) policy
    where sequence is not null
      and (state <> 'cancelled' or (select stopping_on from turns where job_id = id) is null);

    perform from sequences where key = any(keys) order by key for update;
    if halting is not null then
        update turns set halted = true where job_id = any(halting);
    end if;
    perform remove_from_sequences(leaving, heads, p_notify);
end
$$;

create or replace function lock_sequences_of(p_ids bigint[]) returns void
language plpgsql
as $$
begin
    perform from sequences
    where key = any(array(select key from turns where job_id = any(p_ids)))
    order by key for update;
end
$$;

-- Resumes the sequences that these jobs halted, by removing the jobs from them. Returns how many
-- sequences it resumed.
create or replace function resume_sequences(p_ids bigint[], p_notify boolean) returns integer
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    halting bigint[];
begin
    perform lock_sequences_of(p_ids);
    halting := array(select job_id from turns where job_id = any(p_ids) and halted);
    perform remove_from_sequences(halting, halting, p_notify);
    return cardinality(halting);
end
$$;

-- Keeps executing jobs that are about to be cancelled at the head of their sequences. The next job
-- must not start while the cancelled job's worker, which has not been told yet, is still running.
-- The caller has locked the jobs and their sequences.
create or replace function keep_heads_until_stopped(p_ids bigint[]) returns void
language plpgsql
as $$
begin
    update turns set stopping_on = (select node from live_jobs where id = job_id)
    where job_id = any(array(
        select id from live_jobs
        where id = any(p_ids) and sequence is not null
          and (select true from nodes where nodes.id = live_jobs.node)
    ));
end
$$;

-- Returns the cancelled heads that p_node may release: the heads that it was running, and the heads
-- whose node is no longer registered.
create or replace function stopping_turns(p_node bigint) returns bigint[]
language plpgsql stable
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
begin
    return array(
        select job_id from turns where stopping_on is not null
          and (stopping_on = p_node or (select true from nodes where id = stopping_on) is null)
    );
end
$$;

-- Releases the cancelled heads in p_ids, which p_node is no longer running. Returns how many it
-- released.
create or replace function pass_turns(p_node bigint, p_ids bigint[], p_notify boolean)
returns integer
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    stopped bigint[];
begin
    perform lock_sequences_of(p_ids);
    stopped := array(select unnest(p_ids) intersect select unnest(stopping_turns(p_node)));
    perform remove_from_sequences(stopped, stopped, p_notify);
    return cardinality(stopped);
end
$$;
