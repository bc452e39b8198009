-- How a message becomes a run.

-- Whether p_agent began the conversation or has been handed it. Null stands for any agent.
create or replace function serves(p_conversation conversations, p_agent text) returns boolean
language sql immutable
return p_agent is null or (p_agent in (p_conversation.agent, p_conversation.handed_to ->> 'agent')) is true;

-- Null stands for any tenant or any owner.
create or replace function belongs_to(p_conversation conversations, p_partition text, p_owner text)
returns boolean
language sql immutable
return ((p_partition is null or p_conversation.options ->> 'partition' = p_partition)
    and (p_owner is null or p_conversation.owner = p_owner)) is true;

create or replace function context_hash(p_conversation conversations) returns text
language sql stable
return encode(sha256(convert_to(p_conversation.context::text, 'UTF8')), 'hex');

-- Whether a request gives no context, or the conversation's. A sender that has compared the two as
-- values gives the hash of the context that it saw.
create or replace function has_context(p_conversation conversations, p_request jsonb)
returns boolean
language sql stable
return case
    when not p_request ? 'context' then true
    when p_request ->> 'context_hash' = context_hash(p_conversation) then true
    else comparable(p_conversation.context) = comparable((p_request ->> 'context')::json)
end;

-- Whether a request is plainly the one that made its run. If not, its sender looks more closely.
create or replace function is_repeat(p_request jsonb, p_conversation conversations) returns boolean
language sql stable
return p_request -> 'fingerprint' = (select fingerprint from runs where id = p_request ->> 'run')
    and has_context(p_conversation, p_request)
    and (not p_request ? 'new_context' or p_request ->> 'new_context' = p_conversation.context::text)
    and (not p_request ? 'context'
         or p_conversation.options is not distinct from p_request -> 'options');

-- What is stored for the conversation and the run that a request names, as JSON in base64.
create or replace function earlier_request(p_request jsonb) returns text
language plpgsql stable
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
begin
    return (
        select encode(convert_to(json_build_object(
            'context', seen.context::text, 'context_hash', context_hash(seen), 'options', seen.options,
            'run', (
                select json_build_object(
                    'fingerprint', fingerprint, 'budget', budget::text,
                    'is_first', first_position = 0,
                    'message', case when fingerprint is null then coalesce(prompt, (
                        select body from messages
                        where conversation_id = run.conversation_id and position = first_position
                    )) end
                )
                from runs run where id = p_request ->> 'run'
            )
        )::text, 'UTF8'), 'base64')
        from conversations conversation, as_seen_by(conversation, p_request ->> 'run') seen
        where conversation.id = p_request ->> 'conversation'
    );
end
$$;

-- Admits a message to a conversation that exists, and returns its root job if its run begins now.
create or replace function admit_run(p_request jsonb, out admission text, out root_jobs jsonb)
language plpgsql
as $$
declare
    conversation conversations;
    partition text := p_request #>> '{options,partition}';
    run_number bigint;
begin
    select * into conversation from conversations where id = p_request ->> 'conversation'
    for no key update;
    if conversation.context_changes then
        conversation := as_seen_by(conversation, p_request ->> 'run');
    end if;
    admission := case
        when not found then 'missing'
        -- An owner's name holds within a tenant. These come first, so a stranger learns no more.
        when p_request ? 'owner' and conversation.owner is distinct from p_request ->> 'owner'
            then 'other owner'
        when p_request ? 'owner' and conversation.options ->> 'partition' is distinct from partition
            then 'other partition'
        when not serves(conversation, p_request ->> 'agent') then 'other agent'
        when not p_request ? 'parent_run' and (
            select parent_run is not null from runs where conversation_id = conversation.id
            order by number limit 1
        ) then 'sub-agent'
        when p_request ? 'fingerprint' and exists (select from runs where id = p_request ->> 'run')
            then case when is_repeat(p_request, conversation) then 'accepted' else 'key taken' end
        when not has_context(conversation, p_request) then 'other context'
        when conversation.options -> 'partition' is distinct from p_request #> '{options,partition}'
            and p_request ? 'options' then 'other partition'
    end;
    if admission is null and (p_request ? 'resumes' or p_request ? 'if_busy') then
        admission := case
            when exists (select from runs where id = p_request ->> 'run') then 'accepted'
            when p_request ->> 'if_busy' = 'reject' and conversation.active_run is not null
                then 'busy'
            when p_request ? 'resumes' and p_request ->> 'resumes' <> (
                select id from runs
                where conversation_id = conversation.id and started_at is not null
                order by number desc limit 1
            ) then 'outdated'
        end;
    end if;
    if admission is not null then
        return;
    end if;

    admission := 'accepted';
    insert into runs (
        id, conversation_id, prompt, root_job, budget, parent_run, parent_job, steered, resumed,
        fingerprint
    )
    values (p_request ->> 'run', conversation.id, (p_request ->> 'prompt')::json, p_request -> 'root',
            (p_request ->> 'budget')::json, p_request ->> 'parent_run',
            (p_request -> 'parent_job')::bigint,
            (select steered from runs where id = p_request ->> 'parent_run'),
            nullif(not p_request ? 'prompt', false), p_request -> 'fingerprint')
    on conflict do nothing
    returning number into run_number;

    if not found then
        return;
    end if;
    if p_request ? 'new_context' then
        perform bring_context(conversation, p_request);
    end if;
    if conversation.active_run is null then
        root_jobs := begin_next_run(conversation.id, run_number - 1);
    else
        perform steer_or_interrupt(conversation, p_request ->> 'run', p_request ->> 'if_busy',
                       (p_request -> 'notify')::boolean);
    end if;
end
$$;

-- Returns each request's admission. A refusal is returned, not raised, since an exception would
-- abort the caller's transaction.
create or replace function submit_runs(p_requests jsonb) returns text
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    admissions text[];
    opened bigint[];
    roots jsonb[];
    admitted record;
begin
    for i in 1..jsonb_array_length(p_requests) loop
        admissions[i] := early_refusal(p_requests -> (i - 1));
    end loop;
    select * into opened, roots from open_conversations(p_requests, admissions);
    for i in 1..cardinality(admissions) loop
        if i = any(opened) then
            admissions[i] := 'accepted';
        elsif admissions[i] is null then
            admitted := admit_run(p_requests -> (i - 1));
            admissions[i] := admitted.admission;
            if admitted.root_jobs <> '[]' then
                roots := array_append(roots, admitted.root_jobs -> 0);
            end if;
        end if;
    end loop;

    if p_requests @? '$[*].job' then
        perform attach_run_jobs(p_requests, to_jsonb(admissions));
    end if;
    if roots is not null then
        perform insert_jobs(to_jsonb(roots), (p_requests -> 0 -> 'notify')::boolean);
    end if;
    return to_json(admissions);
end
$$;

-- submit_runs for a batch of callers. The lock timeout keeps one caller's lock wait from blocking
-- the others.
create or replace function submit_runs_promptly(p_requests jsonb) returns text
language plpgsql
set lock_timeout = '50ms'
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
begin
    return submit_runs(p_requests);
end
$$;
