-- The ledger has an entry for each model call. A call under a budget or a cap is entered at its
-- bound before it is sent, and corrected afterwards. Any other is entered once it has ended.
--
-- Locks are taken in this order: the run's accounts, the entry, and the tenant's cap.

create or replace view model_usage as
select called_at, partition, owner, agent, model, input_tokens + output_tokens as tokens,
       input_tokens, output_tokens, coalesce(cache_read_tokens, 0) as cache_read_tokens,
       coalesce(cache_write_tokens, 0) as cache_write_tokens, dollars, is_bound
from ledger_entries;

-- The entry, less its owner if its conversation has been erased or is being erased.
create or replace function unless_erased(inout entry ledger_entries)
language plpgsql
as $$
begin
    -- An erasure that comes later waits for this lock, and then sees the entry.
    perform from conversations where id = entry.conversation_id and owner = entry.owner
    for key share skip locked;
    if not found then
        entry.owner := null;
        entry.conversation_id := null;
    end if;
end
$$;

-- Skips the entries that are there already. Returns those of the others that have a tenant.
create or replace function insert_entries(p_entries ledger_entries[], out of_tenants ledger_entries[])
language plpgsql
as $$
begin
    for i in 1..cardinality(p_entries) loop
        if p_entries[i].owner is not null then
            p_entries[i] := unless_erased(p_entries[i]);
        end if;
    end loop;
    with added as (
        insert into ledger_entries (
            called_at, job_id, input_tokens, output_tokens, cache_read_tokens, cache_write_tokens,
            is_bound, is_open, dollars, agent, model, partition, owner, conversation_id
        )
        select called_at, job_id, input_tokens, output_tokens, cache_read_tokens, cache_write_tokens,
               is_bound is true, is_open is true, dollars, agent, model, partition, owner,
               conversation_id
        from unnest(p_entries)
        on conflict do nothing
        returning ledger_entries as entry, partition
    )
    select array_agg(entry) into of_tenants from added where partition is not null;
end
$$;

-- Enters calls that had no reservation, each at most once. They may have begun before their
-- tenant's cap was set, and then count toward it.
create or replace function enter_calls(p_entries jsonb) returns void
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    added ledger_entries[] := insert_entries(
        array(select jsonb_populate_recordset(null::ledger_entries, p_entries))
    );
    tenant text;
begin
    for tenant in select distinct partition from unnest(added) order by partition loop
        if (lock_cap(tenant)).partition is not null then
            perform add_to_cap(tenant, called_at, input_tokens + output_tokens, dollars)
            from unnest(added) where partition = tenant;
        end if;
    end loop;
end
$$;

-- A node has few connections for a capped tenant's calls. So none of those may wait long for an
-- account or an entry, which an erasure in a caller's open transaction may have locked.
create or replace function lock_chain_promptly(p_accounts json) returns void
language plpgsql
set lock_timeout = '250ms'
as $$
begin
    perform lock_chain(p_accounts);
end
$$;

-- Reserves a call's bound with its tenant's cap, if p_capped, and with its run's accounts, and enters
-- the call at that bound. The amounts and the first four results are those of reserve_call.
-- `short_of` may also be 'cap' or 'price'. If the cap has its calls wait, `signal` is sent when the
-- cap changes, and `remaining` is the seconds until its period ends.
create or replace function open_entry(
    p_entry jsonb, p_capped boolean, p_accounts json, p_id uuid, p_input bigint,
    p_least_output bigint, p_most_output bigint, p_input_dollars numeric,
    p_dollars_per_output numeric, p_usual_output bigint, p_ample_output bigint, p_abreast integer,
    out output bigint, out short_of text, out remaining numeric, out wait boolean, out signal text,
    out called_at timestamptz
)
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    entry ledger_entries := jsonb_populate_record(null::ledger_entries, p_entry);
    cap caps;
begin
    if p_accounts is not null and p_capped then
        perform lock_chain_promptly(p_accounts);
    elsif p_accounts is not null then
        perform lock_chain(p_accounts);
    end if;
    if entry.partition is not null then
        cap := lock_cap(entry.partition);
    end if;
    called_at := clock_timestamp();

    output := p_most_output;
    if p_capped and cap.partition is not null then
        select * into output, short_of, wait from room_under_cap(
            cap, called_at, p_input, p_least_output, p_usual_output, p_most_output, p_input_dollars,
            p_dollars_per_output
        );
        if short_of = 'cap' and cap.when_spent = 'wait' then
            signal := signal_of_cap(cap);
            remaining := extract(epoch from upper(period_of(cap, called_at)) - called_at);
        end if;
    end if;
    if output is not null and p_accounts is not null then
        select * into output, short_of, remaining, wait from reserve_call(
            p_accounts, p_id, entry.job_id, p_input, p_least_output, output, p_input_dollars,
            p_dollars_per_output, least(p_usual_output, output), p_ample_output, p_abreast,
            p_entry -> 'call'
        );
    end if;
    if output is null then
        return;
    end if;

    entry.called_at := called_at;
    entry.input_tokens := p_input;
    entry.output_tokens := output;
    entry.dollars := p_input_dollars + p_dollars_per_output * output;
    entry.is_bound := true;
    entry.is_open := true;
    perform insert_entries(array[entry]);
    if cap.partition is not null then
        perform add_to_cap(cap.partition, called_at, p_input + output, entry.dollars);
    end if;
end
$$;

-- Replaces a call's bound with what it is charged, at most once. p_charged has the entry's key and
-- its new amounts. With no amounts, the call cost nothing and its entry goes.
create or replace function settle_entry(
    p_charged jsonb, p_capped boolean, p_top_run text, p_id uuid, p_turns integer
) returns void
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    charged ledger_entries := jsonb_populate_record(null::ledger_entries, p_charged);
    is_free boolean := charged.input_tokens is null;
    tokens bigint := coalesce(charged.input_tokens + charged.output_tokens, 0);
    bound ledger_entries;
begin
    if p_top_run is not null and p_capped then
        perform lock_chain_promptly(json_build_array(json_build_object('run', p_top_run)));
    end if;
    if p_top_run is not null then
        perform settle_call(
            p_top_run, p_id, tokens, case when is_free then 0 else charged.dollars end, p_turns,
            p_charged -> 'outcome'
        );
    end if;

    select * into bound from ledger_entries
    where called_at = charged.called_at and job_id = charged.job_id and is_open
    for no key update nowait;
    if not found then
        return;
    elsif is_free then
        delete from ledger_entries where called_at = bound.called_at and job_id = bound.job_id;
    else
        if bound.owner is not null then  -- An erasure with an older snapshot has missed the entry.
            bound := unless_erased(bound);
        end if;
        update ledger_entries
        set input_tokens = charged.input_tokens, output_tokens = charged.output_tokens,
            cache_read_tokens = charged.cache_read_tokens,
            cache_write_tokens = charged.cache_write_tokens, dollars = charged.dollars,
            model = charged.model, is_bound = charged.is_bound is true, is_open = false,
            owner = bound.owner, conversation_id = bound.conversation_id
        where called_at = bound.called_at and job_id = bound.job_id;
    end if;
    if bound.partition is not null and (lock_cap(bound.partition)).partition is not null then
        perform add_to_cap(
            bound.partition, bound.called_at, tokens - bound.input_tokens - bound.output_tokens,
            coalesce(charged.dollars, 0) - coalesce(bound.dollars, 0)
        );
    end if;
end
$$;

-- For conversations that have just been deleted in this transaction, each with its owner.
create or replace function disown_entries(p_conversations text[], p_owners text[]) returns void
language plpgsql
as $$
begin
    for i in 1..coalesce(cardinality(p_conversations), 0) loop
        update ledger_entries set owner = null, conversation_id = null
        where owner = p_owners[i] and conversation_id = p_conversations[i];
    end loop;
end
$$;

-- Deletes one batch of old entries, from p_from on, and returns where the next batch begins, or null
-- after the last. This month's entries stay, because a cap counts them.
create or replace function prune_ledger(p_from timestamptz, p_limit integer) returns timestamptz
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    kept interval := usage_retention();
    cutoff timestamptz := least(now() - kept, date_trunc('month', now(), 'UTC'));
    reached timestamptz;
begin
    if kept is null then
        return null;
    end if;
    with gone as (
        delete from ledger_entries
        where ctid = any(array(
            select ctid from ledger_entries where called_at >= p_from and called_at < cutoff
            order by called_at limit p_limit for update skip locked
        ))
        returning called_at
    )
    select case when count(*) = p_limit then max(called_at) end into reached from gone;
    return reached;
end
$$;

create or replace function usage_retention() returns interval
language sql stable
return case when exists (select from ledger_retention) then (select keep from ledger_retention)
            else '400 days' end;
