-- A queue's limits: the limits that its nodes declare, overridden by any that operators have set.

-- Returns the limits in force, or null if the queue has none.
create or replace function limits_of(queue queues) returns jsonb
language sql immutable
return nullif(jsonb_strip_nulls(queue.declared || queue.overrides), '{}');

-- Takes the one lock that guards all of a queue's tallies. Returns false if the wait exceeds
-- lock_timeout.
create or replace function lock_queue(p_queue text) returns boolean
language plpgsql
as $$
begin
    perform lock_tally('queue ' || p_queue);
    return true;
exception when lock_not_available then
    return false;
end
$$;

-- Returns the name of a rate's tally. Queue and partition names cannot contain a line break, so
-- tally names cannot collide.
create or replace function rate_tally(p_queue text, p_partition text default '') returns text
language sql immutable
return 'queue rate ' || p_queue || E'\n' || p_partition;

-- Returns the names of the limits in p_limits that count running jobs.
create or replace function counting(p_limits jsonb) returns text[]
language sql immutable
return array(
    select name from unnest(array['global_limit', 'partition_limit']) name where p_limits ? name
);

-- Stores the declared limits or the overrides, whichever is given. The caller holds the queue's
-- lock.
--
-- Nodes report only the counts that the current limits need. So when a limit is added, their
-- running jobs are counted here, once.
create or replace function store_limits(p_queue text, p_declared jsonb, p_overrides jsonb)
returns void
language plpgsql
as $$
declare
    tally text := 'shares ' || p_queue;
    shares jsonb := read_tally(tally);
    before text[] := counting((select limits_of(queues) from queues where name = p_queue));
    after text[];
begin
    insert into queues (name) values (p_queue) on conflict do nothing;
    update queues
    set declared = coalesce(p_declared, declared), overrides = coalesce(p_overrides, overrides)
    where name = p_queue
    returning counting(limits_of(queues)) into after;

    if not after <@ before then
        perform write_tally(tally, coalesce(jsonb_object_agg(
            node, coalesce(shares -> node::text, '{"epoch": 0}') || jsonb_build_object('running', jobs)
        ), '{}'), 'infinity')
        from (
            select node, jsonb_object_agg(partition, jobs) as jobs
            from (
                select node, partition, count(*) as jobs from live_jobs
                where node = any(array(select id from nodes)) and queue = p_queue
                group by node, partition
            ) by_partition
            group by node
        ) by_node;
    elsif after = '{}' and before <> '{}' then
        perform write_tally(tally, '{}', now());
    end if;
end
$$;

-- Merges p_changes into the queue's overrides. If p_changes is null, clears the overrides, so that
-- the declared limits apply again.
create or replace function override_limits(p_queue text, p_changes jsonb, p_notify boolean)
returns void
language plpgsql
set lock_timeout = 0
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
begin
    perform lock_queue(p_queue);
    perform store_limits(p_queue, null, coalesce(
        coalesce((select overrides from queues where name = p_queue), '{}') || p_changes, '{}'
    ));
    if p_notify then
        perform pg_notify(channel(), 'control');
    end if;
end
$$;

-- Recomputes the declared limits after nodes have joined or left. A limit holds while any node
-- declares it, with the value from the newest such node. While no node serves a queue, its limits
-- stay unchanged. Nodes that have left lose their shares.
create or replace function review_limits(p_queues text[]) returns void
language plpgsql
as $$
declare
    reviewed text;
    agreed jsonb;
    shares jsonb;
    departed text[];
begin
    for reviewed in select distinct name collate "C" from unnest(p_queues) name order by 1 loop
        continue when not lock_queue(reviewed);

        select coalesce(jsonb_object_agg(key, value order by started_at)
                            filter (where key is not null), '{}')
        into agreed
        from nodes left join jsonb_each(limits -> reviewed) on true
        where queues ? reviewed and not is_guest
        having count(*) > 0;
        if agreed <> coalesce((select declared from queues where name = reviewed), '{}') then
            perform store_limits(reviewed, agreed, null);
        end if;

        shares := read_tally('shares ' || reviewed);
        departed := array(select jsonb_object_keys(shares) except select id::text from nodes);
        if departed <> '{}' then
            perform write_tally('shares ' || reviewed, shares - departed, 'infinity');
            perform pg_notify(channel(), 'queue ' || reviewed)
            from unnest(departed) node where (shares -> node -> 'notify')::boolean;
        end if;
    end loop;
end
$$;

-- Reviews every queue that has limits. A queue whose lock a frozen node holds is skipped, and the
-- leader's next review tries it again.
create or replace function review_all_limits() returns void
language plpgsql
set lock_timeout = '200ms'
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
begin
    perform review_limits(array(select name from queues where declared || overrides <> '{}'));
end
$$;

-- Adjusts the weight that a running job was charged when it was claimed. Returns false if the claim
-- no longer holds.
create or replace function correct_weight(
    p_id bigint, p_token bigint, p_change bigint, p_notify boolean
)
returns boolean
language plpgsql
set lock_timeout = 0
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    job record;
    limits jsonb;
    rule record;
begin
    select queue, priority, run_at, partition, started_at into job
    from live_jobs where id = p_id and token = p_token;
    if not found then
        return false;
    end if;

    limits := (select limits_of(queues) from queues where name = job.queue);
    for rule in
        select rate_tally(job.queue) as tally, limits -> 'rate' as rate where limits ? 'rate'
        union all
        select rate_tally(job.queue, job.partition), limits -> 'partition_rate'
        where limits ? 'partition_rate' and job.partition <> ''
    loop
        perform lock_queue(job.queue);
        perform amend(
            rule.tally, jsonb_populate_record(null::rate, rule.rate), to_micros(job.started_at),
            p_change
        );
    end loop;

    if found and p_change < 0 then  -- Wake the nodes that are waiting for the rate.
        perform wake(
            array[(job.queue, job.priority, job.run_at, p_id, job.partition)::place], p_notify
        );
    end if;
    return true;
end
$$;

-- For each paused or limited queue, returns how many available jobs the pause or a limit holds
-- back, and for how many seconds the oldest job that is not held back has been due. It takes no
-- lock, and reads every available job of these queues.
create or replace function holdups()
returns table (queue_name text, held bigint, age double precision)
language plpgsql
set search_path from current
set jit = off
as $$
declare
    moment timestamptz := clock_timestamp();
    micros bigint := to_micros(moment);
    is_paused boolean;
    limits jsonb;
    gate gate;
    at_limit text[];
    spent slice[];
begin
    for queue_name, is_paused, limits in
        select name, paused, coalesce(limits_of(queues), '{}') from queues
        where paused or limits_of(queues) is not null
    loop
        gate := jsonb_populate_record(null::gate, limits);
        at_limit := saturated(gate, read_tally('shares ' || queue_name));
        spent := slices(rate_tally(queue_name), gate.rate, micros);

        -- Light jobs wait behind heavy ones, so a rate holds back every job if the heaviest job
        -- does not fit.
        with partitions as materialized (
            select partition, count(*) as jobs, min(run_at) as oldest, max(weight) as heaviest
            from live_jobs
            where queue = queue_name and token is null and waiting_for = 0 and run_at <= moment
            group by partition
        ), classified as materialized (
            select jobs, oldest, case
                when is_paused or at_limit && array['', partition] then true
                when (select fits_at(spent, gate.rate, max(heaviest)) from partitions) > 0 then true
                when partition = '' or not limits ? 'partition_rate' then false
                else fits_at(
                    slices(rate_tally(queue_name, partition), gate.partition_rate, micros),
                    gate.partition_rate, heaviest
                ) is not null
            end as is_held
            from partitions
        )
        select coalesce(sum(jobs) filter (where is_held), 0),
               coalesce(date_part('epoch', moment - min(oldest) filter (where not is_held)), 0)
        into held, age
        from classified;
        return next;
    end loop;
end
$$;
