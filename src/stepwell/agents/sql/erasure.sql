-- Erasing conversations, on request or by retention. It takes one commit, and leaves no row that was
-- written for them: a table that holds such rows must be emptied here.

-- The conversations, and those of their sub-agents at any depth.
create or replace function with_sub_agents(p_ids text[], out ids text[])
language plpgsql stable
as $$
begin
    while p_ids <> '{}' loop
        ids := ids || p_ids;
        p_ids := array(select conversation_id from runs where parent_run = any(runs_of(p_ids)));
    end loop;
end
$$;

create or replace function runs_of(p_conversations text[]) returns text[]
language plpgsql stable
as $$
begin
    return array(select id from runs where conversation_id = any(p_conversations));
end
$$;

-- The caller has locked the conversations and their live jobs, and none has an unfinished run.
create or replace function erase_conversations(p_ids text[], p_notify boolean) returns void
language plpgsql
as $$
declare
    ids text[] := with_sub_agents(p_ids);
    run_ids text[] := runs_of(ids);
    owned text[];
    owners text[];
begin
    perform link_old_jobs_of(run_ids);
    perform erase_subjects(run_ids, p_notify);
    delete from messages where conversation_id = any(ids);
    delete from drafts where conversation_id = any(ids);
    delete from approvals where conversation_id = any(ids);
    perform announce_change(ids, false) where ids is not null;
    -- A trigger releases their prompt snapshots: see setups.sql.
    with gone as (delete from conversations where id = any(ids) returning id, owner)
    select array_agg(id), array_agg(owner) into owned, owners from gone where owner is not null;
    perform disown_entries(owned, owners);
    delete from runs where conversation_id = any(ids);  -- With their calls, and trials' copies.
    delete from accounts where run_id = any(run_ids);  -- With their reservations.
    -- Pruning does not lock a sub-agent's conversation, so a trial may have enqueued jobs for it.
    if live_jobs_of(run_ids) <> '{}' or exists (select from finished_jobs where subject = any(run_ids))
    then
        perform erase_subjects(run_ids, p_notify);
    end if;
end
$$;

-- Locks the accounts that the conversation's calls are charged to. A call locks its top-level run's
-- account before it touches any run, so an erasure must too.
create or replace function lock_accounts(p_conversation text) returns void
language plpgsql
as $$
declare
    tops text[] := array(
        select distinct (top_run(id)).id from runs where conversation_id = p_conversation
    );
begin
    insert into accounts (run_id)
    select id from runs where id = any(tops) and state = 'running' and budget is not null
    for key share
    on conflict do nothing;
    perform from accounts where run_id = any(tops) order by run_id for no key update;
end
$$;

-- Locks a conversation and the live jobs of all its runs. Jobs are locked before conversations,
-- except those that wait for a signal, and until the conversation is locked it can get new jobs.
-- Waiting for either kind could deadlock, so this gives up its locks, waits, and begins again.
-- A trial's jobs share sequences with those of other conversations, so none may come afterwards.
create or replace function lock_for_erasure(p_id text) returns void
language plpgsql
as $$
declare
    run_ids text[];
begin
    loop
        run_ids := runs_of(with_sub_agents(array[p_id]));
        begin
            perform lock_jobs(stopping_jobs_of(run_ids) || array(
                select id from live_jobs where subject = any(run_ids) and awaiting is null
            ));
            perform lock_conversation(p_id);
            perform lock_accounts(p_id);
            perform from conversations where id = any(with_sub_agents(array[p_id])) for update;
            exit when try_lock_subjects(runs_of(with_sub_agents(array[p_id])));
            raise sqlstate 'SW000';
        exception when sqlstate 'SW000' then
        end;
        begin
            perform lock_jobs(stopping_jobs_of(run_ids) || live_jobs_of(run_ids));
            raise sqlstate 'SW000';
        exception when sqlstate 'SW000' then
        end;
    end loop;
end
$$;

-- Cancels a conversation's runs and erases it. Its result is that of cancel_conversation, with no
-- job left to cancel.
create or replace function delete_conversation(
    p_id text, p_notify boolean, out cancelled integer, out job_ids bigint[]
)
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
begin
    perform lock_for_erasure(p_id);
    cancelled := (cancel_conversation(p_id, 'it was deleted', p_notify)).cancelled;
    if cancelled is not null then
        perform erase_conversations(array[p_id], p_notify);
    end if;
end
$$;

-- Deletes the next p_limit conversations of a tenant or an owner, newest first. A sub-agent's is
-- left to go with its parent's, which is older, unless that is someone else's. `reached` is the next
-- p_after as JSON in ASCII, or null at the end.
create or replace function delete_conversations(
    p_filter jsonb, p_after jsonb, p_limit integer, p_notify boolean,
    out deleted integer, out reached text
)
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    partition constant text := p_filter ->> 'partition';
    person constant text := p_filter ->> 'owner';
    ids text[];
    doomed text;
begin
    select seen, (
        select format('{"created_at": %s, "id": %s}', to_json(created_at), ascii_json(id))
        from conversations where id = seen[p_limit]
    )
    into ids, reached
    from matching_conversations(
        p_filter, (p_after ->> 'created_at')::timestamptz, p_after ->> 'id', p_limit
    ) page (seen);

    deleted := 0;
    for doomed in
        select candidate from unnest(ids) candidate
        where (
            select belongs_to(parent, partition, person) from conversations parent
            where id = (select conversation_id from runs where id = parent_run_of(candidate))
        ) is not true
        order by candidate
    loop
        -- Since the page was read, its id may have gone to someone else's conversation.
        perform lock_for_erasure(doomed);
        if (select belongs_to(it, partition, person) from conversations it where id = doomed) then
            perform cancel_conversation(doomed, 'it was deleted', p_notify);
            perform erase_conversations(array[doomed], p_notify);
            deleted := deleted + 1;
        end if;
    end loop;
end
$$;
