-- The first two stages of submit_runs: the checks that need no conversation, and new conversations.

-- How many ancestors p_run has.
create or replace function depth_of(p_run text) returns integer
language plpgsql stable
as $$
declare
    parent text := (select parent_run from runs where id = p_run);
begin
    return case when parent is null then 0 else depth_of(parent) + 1 end;
end
$$;

-- Whether the conversation is this tenant's, and has no owner. The tenants of an earlier release
-- shared their keys, so a key's conversation may have the id that the key has alone.
create or replace function is_tenants_own(p_id text, p_partition text) returns boolean
language plpgsql stable
as $$
begin
    return (
        select options ->> 'partition' = p_partition and owner is null
        from conversations where id = p_id
    ) is true;
end
$$;

-- Returns null if the request may go on. It has then locked its job and its parent, if it has them.
create or replace function early_refusal(p_request jsonb) returns text
language plpgsql
as $$
declare
    partition text := p_request #>> '{options,partition}';
begin
    if p_request ? 'job' then
        perform from live_jobs
        where id = (p_request #> '{job,id}')::bigint and token = (p_request #> '{job,token}')::bigint
        for no key update;
        if not found then
            return 'orphan';
        end if;
    end if;
    if p_request ? 'parent_run' then
        if depth_of(p_request ->> 'parent_run') >= (p_request -> 'max_depth')::integer then
            return 'too deep';
        elsif not add_waiter(p_request ->> 'parent_run', (p_request -> 'parent_job')::bigint) then
            return 'orphan';
        end if;
    end if;
    if p_request ? 'shared_id' then
        if is_tenants_own(p_request ->> 'shared_id', partition) then
            return 'shared id';
        end if;
    elsif partition is not null and p_request ? 'fingerprint' then
        -- A client of an earlier release must not begin a second run for a key that is in use.
        if is_tenants_own(scoped_id(p_request ->> 'conversation', partition, null), partition)
            and not is_tenants_own(p_request ->> 'conversation', partition)
        then
            return 'busy';
        end if;
    end if;
    return null;
end
$$;

-- Creates each missing conversation from the first request that has a context for it and no refusal.
-- Returns the positions of those requests, and their root jobs. A new conversation's run never
-- queues, so it is inserted as begin_next_run would leave it.
create or replace function open_conversations(
    p_requests jsonb, p_refusals text[], out positions bigint[], out roots jsonb[]
)
language plpgsql
as $$
declare
    moment timestamptz := clock_timestamp();
begin
    if not p_requests @? '$[*].context' then
        return;
    end if;
    with wanted as (
        select distinct on (request ->> 'conversation' collate "C")
               request ->> 'conversation' as conversation, request ->> 'run' as run, request, place
        from jsonb_array_elements(p_requests) with ordinality given (request, place)
        where request ? 'context' and p_refusals[place] is null
        order by request ->> 'conversation' collate "C", place
    ), inserted as (
        insert into conversations (
            id, agent, context, options, active_run, context_is_raw, raw_context_hash, owner
        )
        select conversation, request ->> 'agent', (request ->> 'context')::json, request -> 'options',
               run, nullif(request ? 'raw_context_hash', false), request ->> 'raw_context_hash',
               coalesce(request ->> 'owner', (
                   select (select owner from conversations where id = conversation_id)
                   from runs where id = request ->> 'parent_run'
               ))
        from wanted
        -- This locks an existing row, so that pruning cannot delete it before admit_run reads it.
        on conflict (id) do update set agent = excluded.agent where false
        returning id
    ), opened as (
        select *, nextval('job_ids') as root_id from wanted
        where conversation = any(array(select id from inserted))
        order by place
    ), first_runs as (
        insert into runs (
            id, conversation_id, budget, parent_run, parent_job, parent_position, steered,
            fingerprint, guarded, state, awaiting, first_position, length, started_at, moved_at
        )
        select run, conversation, (request ->> 'budget')::json, request ->> 'parent_run',
               (request -> 'parent_job')::bigint, (request ->> 'parent_position')::integer,
               (select steered from runs where id = request ->> 'parent_run'),
               request -> 'fingerprint', is_guarded(request -> 'root'), 'running', array[root_id],
               0, 1, moment, moment
        from opened
    ), first_messages as (
        insert into messages (conversation_id, position, run_id, body)
        select conversation, 0, run, (request ->> 'prompt')::json from opened
    )
    select array_agg(place), array_agg(
               (request -> 'root') || coalesce(request -> 'options', '{}')
               || jsonb_build_object('id', root_id, 'subject', run)
           )
    into positions, roots
    from opened;
end
$$;
