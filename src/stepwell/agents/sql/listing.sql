-- Finding conversations by a filter, which conversations/listing.py makes.

-- See indexes.sql in the queue. A conversation has entries only for what it has.
create or replace view conversation_indexes as
select 'conversations_' || name as name, 'conversations' as relation,
       format('(%s, created_at, id) where %s is not null', array_to_string(keys, ', '),
              array_to_string(keys, ' is not null and ')) as definition
from (values ($$(options ->> 'partition')$$)) expression (tenant), lateral (values
    ('of_tenant', array[tenant]),
    ('of_owner', array['owner']),
    ('of_tenants_owner', array[tenant, 'owner']),
    ('failed', array['any_failed']),
    ('failed_of_tenant', array[tenant, 'any_failed']),
    ('stopped', array['stopped_as']),
    ('stopped_of_tenant', array[tenant, 'stopped_as'])
) indexes (name, keys)
union all
select 'approvals_of_' || key, 'approvals',
       format($$(%1$s, asked_as) where state = 'pending' and %1$s is not null$$, key)
from unnest(array['partition', 'owner']) key;

do $$
begin
    perform index_if_small(name, relation, definition) from conversation_indexes;
end
$$;

-- For the conversation of a sub-agent or a child, the run that began it.
create or replace function parent_run_of(p_conversation text) returns text
language plpgsql stable
as $$
begin
    return (select parent_run from runs where conversation_id = p_conversation order by number limit 1);
end
$$;

-- A query for the conversations that meet a filter and come after a cursor, newest first. It leaves
-- out the test for the state "running", which no index of this table can serve.
--
-- The first key is compared with `any`, so that it stays in the order. Only its own index then gives
-- that order, and the planner cannot choose to read through every other tenant's conversations.
create or replace function listing_query(
    p_filter jsonb, p_before timestamptz, p_id text, out conditions text, out ordering text
)
language plpgsql stable
as $$
declare
    is_marked constant boolean := not exists (select from unmarked_conversations);
    failed constant text := case when is_marked then 'any_failed'
                                 else 'nullif(has_failed_run(id), false)' end;
    stopped constant text := case when is_marked then 'stopped_as' else 'last_stop(id)' end;
    state constant text := p_filter ->> 'state';
    parts text[] := array[
        format('created_at <= %1$L and (created_at, id) < (%1$L, %2$L)', to_json(p_before) #>> '{}', p_id),
        'agent = ' || quote_literal(p_filter ->> 'agent'),
        case when state = 'completed' then format('active_run is null and %s is null', stopped) end,
        case when p_filter -> 'any_failed' = 'false' then failed || ' is null' end,
        case when p_filter -> 'sub_agents' = 'false' then 'parent_run_of(id) is null' end
    ];
    key record;
begin
    for key in
        select * from (values
            ($p$(options ->> 'partition')$p$, p_filter ->> 'partition', true),
            ('owner', p_filter ->> 'owner', true),
            (stopped, case when state in ('failed', 'cancelled') then state end, is_marked),
            (failed, nullif(p_filter ->> 'any_failed', 'false'), is_marked)
        ) keys (expression, value, is_indexed)
        where value is not null
    loop
        if ordering is null and key.is_indexed then
            ordering := key.expression || ' desc, ';
            parts := parts || format('%s = any(%L)', key.expression, array[key.value]);
        else
            parts := parts || format('%s = %L', key.expression, key.value);
        end if;
    end loop;
    conditions := array_to_string(parts, ' and ');
    ordering := concat(ordering, 'created_at desc, id desc');
end
$$;

-- The ids of the first p_limit conversations that meet a filter and come after a cursor.
--
-- An index of running conversations would cost every run two index writes in each index of the
-- table. So they are looked for among the newest, and failing that among the runs that are running.
create or replace function matching_conversations(
    p_filter jsonb, p_before timestamptz, p_id text, p_limit integer, out ids text[]
)
language plpgsql stable
set enable_sort = off
as $$
declare
    query record := listing_query(p_filter, p_before, p_id);
    newest constant text := format(
        'select id, active_run from conversations where %s order by %s limit $1',
        query.conditions, query.ordering
    );
    has_more boolean;
begin
    if p_filter ->> 'id' is not null then
        execute format($q$select array(
            select id from (select * from conversations where id = any($1) offset 0) it
            where %s and (active_run is not null or $2 is distinct from 'running')
            order by created_at desc, id desc limit $3
        )$q$, query.conditions) into ids using array[
            p_filter ->> 'id', p_filter ->> 'trimmed_id',
            (select conversation_id from runs where id = p_filter ->> 'trimmed_id')
        ], p_filter ->> 'state', p_limit;
        return;
    elsif p_filter ->> 'state' is distinct from 'running' then
        execute format('select array(select id from (%s) page)', newest) into ids using p_limit;
        return;
    end if;
    execute format(
        'select coalesce((array_agg(id) filter (where active_run is not null))[:$2], $3),
                count(*) = $1
         from (%s) page', newest
    ) into ids, has_more using 5 * p_limit, p_limit, '{}'::text[];
    if has_more and cardinality(ids) < p_limit then
        execute format($q$select array(
            select id from (select conversation_id from runs where state = 'running') running,
                lateral (select * from conversations where id = conversation_id offset 0) it
            where %s order by created_at desc, id desc limit $1
        )$q$, query.conditions) into ids using p_limit;
    end if;
end
$$;

-- Whether each pattern is found in a text of the user or the model that readers are shown. See
-- `for_reader` in visibility/messages.py.
create or replace function has_words(p_conversation text, p_patterns text[]) returns boolean
language plpgsql stable
as $$
declare
    said no scroll cursor for
        select comparable(body) as body from messages
        where conversation_id = p_conversation and not withheld
          and left(body::text, 30) ~ '^\{"role":"(user|assistant)","text"';
    shown text;
begin
    for entry in said loop
        continue when entry.body ? 'tool_calls' and entry.body -> 'marks' ? 'checked';
        shown := entry.body ->> 'text';
        p_patterns := array(select word from unnest(p_patterns) word where shown collate "C" !~ word);
        exit when p_patterns = '{}';
    end loop;
    return p_patterns = '{}';
end
$$;

-- Whether a running conversation is "failing", or "needs_approval".
create or replace function is_held_up(p_conversation text, p_how text) returns boolean
language plpgsql stable
as $$
declare
    run text;
begin
    if p_how = 'failing' then
        run := (select active_run from conversations where id = p_conversation);
        -- Most runs have no job with an error, which is much quicker to see.
        perform from live_jobs
        where subject = any(array(select unnest(with_descendants(array[run]))) collate "C")
          and errors is not null
        limit 1;
        return found and (run_activity(run)).activity = p_how;
    end if;
    return exists (
        select from approvals approval
        where conversation_id = p_conversation and decided_as is null and is_open_for(approval, null)
    );
end
$$;

-- A run's usage, with that of the children that it still waits for, which it is given only later.
create or replace function usage_so_far(p_run runs, out total bigint[])
language plpgsql stable
as $$
declare
    child_usage bigint[];
begin
    total := p_run.usage;
    for child_usage in
        select usage from runs
        where p_run.state = 'running' and parent_run = p_run.id and usage_passed_on is null
          and awaits(p_run, parent_job)
    loop
        total := add_usage(total, child_usage);
    end loop;
end
$$;

-- A conversation as the JSON that a listing needs.
create or replace function listed(p_id text) returns json
language plpgsql stable
as $$
begin
    return (
        select json_build_object(
            'id', id, 'agent', agent, 'created_at', created_at,
            'owner', owner, 'partition', options -> 'partition',
            'opening', (
                select left(body::text, 1024) from messages where conversation_id = p_id and position = 0
            ),
            'runs', (
                select json_agg(json_build_object(
                    'id', run.id, 'started', started_at is not null, 'is_counted', budget is not null,
                    'summary', describe_run(run), 'usage_so_far', usage_so_far(run),
                    'dollars', dollars_spent(run)::text,
                    'is_estimate', (select estimates > 0 from accounts where run_id = run.id),
                    'parent_run', parent_run, 'at', greatest(run.created_at, moved_at, finished_at)
                ) order by number)
                from runs run where conversation_id = p_id
            ),
            'now', case when active_run is not null then (
                select json_build_object('activity', activity, 'error', (
                    select errors -> -1 from live_jobs job where job.id = failing_job
                ))
                from run_activity(active_run)
            ) end,
            'pending', (
                select count(*) from approvals approval
                where conversation_id = p_id and decided_as is null and is_open_for(approval, null)
            )
        )
        from conversations where id = p_id
    );
end
$$;

-- A page of conversations as JSON: those `found`, and the last one `reached` if there may be more.
-- A search for p_patterns, or for those that are `held_up`, looks at p_most conversations at most,
-- and begins none after a second.
create or replace function find_conversations(
    p_filter jsonb, p_patterns text[], p_before timestamptz, p_id text, p_limit integer,
    p_most integer
) returns text
language plpgsql stable
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    ids constant text[] := matching_conversations(p_filter, p_before, p_id, p_most);
    deadline constant timestamptz := clock_timestamp() + interval '1 second';
    held_up constant text := p_filter ->> 'held_up';
    is_search constant boolean := p_patterns <> '{}' or held_up is not null;
    page json[] := '{}';
    candidate text;
    reached text := ids[p_most];
begin
    foreach candidate in array ids loop
        if (held_up is null or is_held_up(candidate, held_up))
            and (p_patterns = '{}' or has_words(candidate, p_patterns))
        then
            page := page || listed(candidate);
        end if;
        if cardinality(page) = p_limit or is_search and clock_timestamp() > deadline then
            reached := candidate;
            exit;
        end if;
    end loop;
    return json_build_object('found', page, 'reached', (
        select json_build_object('created_at', created_at, 'id', id)
        from conversations where id = reached
    ));
end
$$;

-- What clients of the previous release call.
create or replace function list_conversations(
    p_agent text, p_before timestamptz, p_id text, p_limit integer
)
returns setof text
language sql stable
begin atomic
    select json_array_elements(find_conversations(
        jsonb_build_object('agent', p_agent), '{}', p_before, p_id, p_limit, p_limit
    )::json -> 'found')::text;
end;
