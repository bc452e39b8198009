-- Pruning conversations. They are scanned in order of id, since an index on the time of the last
-- run would cost every run a write.

create or replace function is_idle(p_conversation text, p_since timestamptz) returns boolean
language sql stable
return not exists (
    select from runs
    where conversation_id = p_conversation
      and (finished_at is null or finished_at > p_since or parent_run is not null)
);

-- A sub-agent's conversation is deleted with its parent's conversation, and never before.
create or replace function remove_conversations(p_ids text[]) returns void
language plpgsql
as $$
declare
    run_ids text[];
begin
    while p_ids <> '{}' loop
        delete from messages where conversation_id = any(p_ids);
        delete from drafts where conversation_id = any(p_ids);
        delete from approvals where conversation_id = any(p_ids);
        delete from conversations where id = any(p_ids);
        with gone as (delete from runs where conversation_id = any(p_ids) returning id, waiters)
        select array_agg(id) filter (where waiters is not null) into run_ids from gone;
        p_ids := array(select conversation_id from runs where parent_run = any(run_ids));
    end loop;
end
$$;

-- Deletes unused prompt snapshots. Only a running run reads its prompt snapshot. A run that is
-- beginning does not lock one that was used within the hour, so two hours leave a safe margin.
create or replace function prune_setups(p_limit integer) returns integer
language plpgsql
as $$
declare
    unused text[] := array(
        select hash from setups
        where used_at < now() - interval '2 hours'
          and hash not in (select setup from runs where state = 'running' and setup is not null)
        limit p_limit
        for update skip locked
    );
begin
    delete from setups where hash = any(unused);
    return cardinality(unused);
end
$$;

-- Looks at the p_limit conversations after p_after, and deletes p_agent's conversations whose runs
-- all ended at least p_keep seconds ago. `reached` is null once nothing is left to do.
create or replace function prune_conversations(
    p_agent text, p_keep double precision, p_after text, p_limit integer,
    out pruned integer, out reached text
)
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    since timestamptz := now() - make_interval(secs => p_keep);
    seen text[] := array(select id from conversations where id > p_after order by id limit p_limit);
    idle text[];
begin
    idle := array(
        select id from conversations
        where id = any(seen) and agent = p_agent and created_at <= since and is_idle(id, since)
        order by id
        for update skip locked
    );
    -- Check again in a snapshot that is newer than the locks: a message may have come in between.
    idle := array(select id from unnest(idle) id where is_idle(id, since));

    perform remove_conversations(idle);
    pruned := cardinality(idle);
    reached := seen[p_limit];
    if reached is null then
        reached := case when prune_setups(p_limit) = p_limit then
            coalesce(seen[cardinality(seen)], p_after)
        end;
    end if;
end
$$;
