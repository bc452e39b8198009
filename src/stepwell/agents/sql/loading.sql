-- What a step reads. The loads of all a node's runs share a statement, which therefore carries few
-- bytes of messages. A step reads the rest of a large transcript by itself, a page at a time.

-- The messages from position p_from to just before p_until, as a JSON object by position. They end
-- at the first gap, or before the message that would take them past p_bytes, if that is given. With
-- p_at_least_one, the first message may be of any size.
create or replace function read_messages(
    p_conversation text, p_from integer, p_until integer, p_bytes integer, p_at_least_one boolean,
    out bodies text, out withheld integer[]
)
language plpgsql stable
as $$
declare
    -- A loop over a query would fetch rows ahead, and a loop over a cursor does not.
    wanted no scroll cursor for
        select position, body, messages.withheld from messages
        where conversation_id = p_conversation and position >= p_from and position < p_until
        order by position;
    parts text[] := '{}';
    part text;
    must_fit boolean := not p_at_least_one;
begin
    if p_from < p_until then
        for entry in wanted loop
            exit when entry.position <> p_from + cardinality(parts);
            -- The stored size is known without reading the value, but it may be compressed.
            exit when must_fit and pg_column_size(entry.body) > p_bytes;
            part := '"' || entry.position || '":' || entry.body::text;
            p_bytes := p_bytes - greatest(octet_length(part), 500);
            exit when must_fit and p_bytes < 0;
            parts := array_append(parts, part);
            if entry.withheld then
                withheld := array_append(withheld, entry.position);
            end if;
            must_fit := true;
        end loop;
    end if;
    bodies := '{' || array_to_string(parts, ',') || '}';
end
$$;

-- Loads runs, each in one snapshot with its first messages. Each element of p_wanted is a list of:
--   0  the run's id
--   1  the position of the first message wanted
--   2  the position before which to stop, or null for the run's length
--   3  the bytes of messages to stop at, or null for no limit
--   4  the only job to tell of in `awaiting` and `waiters`, or null for all
--   5  the run with which the earlier messages were read, whose number is given as `source`
create or replace function load_runs(p_wanted jsonb) returns setof text
language plpgsql stable
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
begin
    return query
    select (
        select json_build_object(
            'number', run.number, 'summary', describe_run(run), 'trace', run.trace,
            'first_position', run.first_position - (run.resumed is true)::integer,
            'length', run.length, 'budget', run.budget::text, 'awaiting', jobs,
            'waiters', case when run.waiters is not null then waiters_among(run.id, jobs, job) end,
            'is_child', run.parent_run is not null,
            'steered', case when run.steered then is_steered(top_run(run.id)) end,
            'options', options, 'owner', owner,
            'has_cap', exists (select from caps where partition = options ->> 'partition'),
            'context', case when context_changes and run.state <> 'running' then (
                select (as_seen_by(it, run.id)).context from conversations it where id = conversation.id
            ) else context end::text,
            'refused', refused, 'unchecked', unchecked,
            -- A node of an older release may have handed it, still raw, to another agent.
            'context_is_raw', context_is_raw and handed_to is null,
            'age', date_part('epoch', now() - run.started_at),
            'setup', (select body::text from setups where hash = run.setup),
            'source', case when wanted ->> 5 = run.id then run.number
                           when wanted ->> 5 is not null
                           then (select number from runs where id = wanted ->> 5) end,
            'messages', page.bodies::json, 'withheld', page.withheld
        )::text
        from runs run,
             -- The offset keeps the planner from a join, which might read a whole index.
             lateral (select * from conversations where id = run.conversation_id offset 0) conversation,
             lateral (
                 select case when job is null or run.calls_left is null then awaited_jobs(run)
                             when awaits(run, job) then array[job] end
                 offset 0  -- Otherwise each use of `jobs` would look them up again.
             ) awaited (jobs),
             read_messages(
                 run.conversation_id, (wanted ->> 1)::integer,
                 case when run.state = 'running' then least((wanted ->> 2)::integer, run.length) end,
                 (wanted ->> 3)::integer, false
             ) page
        where run.id = wanted ->> 0
    )
    from jsonb_array_elements(p_wanted) wanted, lateral (select (wanted ->> 4)::bigint) asked (job);
end
$$;

-- A page of a run's transcript. It is empty if the run is gone, even if another now has its id.
create or replace function load_page(
    p_run text, p_number bigint, p_from integer, p_until integer, p_bytes integer,
    out bodies text, out withheld integer[]
)
language plpgsql stable
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
begin
    select * into bodies, withheld from read_messages(
        (select conversation_id from runs where id = p_run and number = p_number),
        p_from, p_until, p_bytes, true
    );
end
$$;

-- How many bytes a conversation's messages from p_from on take as they are stored, which is at most
-- their size in memory. It reads no large value.
create or replace function transcript_size(p_conversation text, p_from integer) returns bigint
language plpgsql stable
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
begin
    return (
        select coalesce(sum(pg_column_size(body)), 0) from messages
        where conversation_id = p_conversation and position >= p_from
    );
end
$$;
