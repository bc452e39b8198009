-- The guard of a change that applies only to the cap that an operator was shown.

-- Sets the cap, or with a null p_amount removes it. Returns false, and does nothing, unless the cap is
-- as it was shown. A null p_shown_amount says that there was none.
create or replace function change_shown_cap(
    p_partition text, p_shown_amount numeric, p_shown_terms text[], p_amount numeric, p_unit text,
    p_per text, p_when_spent text, p_notify boolean
) returns boolean
language plpgsql
set search_path from current
as $$
declare
    cap caps;
begin
    perform lock_tally('change of cap ' || p_partition);
    select * into cap from caps where partition = p_partition;
    if cap.amount is distinct from p_shown_amount
       or found and array[cap.unit, cap.per, cap.when_spent] <> p_shown_terms
    then
        return false;
    elsif p_amount is null then
        perform remove_cap(p_partition, p_notify);
    else
        perform set_cap(p_partition, p_amount, p_unit, p_per, p_when_spent, p_notify);
    end if;
    return true;
end
$$;

-- What each cap is doing to its tenant: see CapEffect. To stay cheap, it looks only at the tenant's
-- 1,000 oldest live jobs, and at its 20 newest conversations that have a failed run. See
-- listing_query for the reason for `any`.
create or replace function effects_of_caps(p_partitions text[])
returns table (tenant text, has_calls boolean, waiting boolean, run text, failed_at timestamptz)
language plpgsql stable
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    cap caps;
    last_call timestamptz;
    failed text[];
begin
    for cap in select * from caps where partition = any(p_partitions) loop
        tenant := cap.partition;
        last_call := (
            select called_at from ledger_entries where partition = any(array[tenant])
            order by partition desc, called_at desc limit 1
        );
        has_calls := last_call is not null;
        waiting := exists (
            select from (
                select awaiting, wait_reason from live_jobs
                where partition = any(array[tenant]) and partition <> ''
                order by partition, id limit 1000
            ) job
            where awaiting is not null and wait_reason = 'cap'
        );
        failed := matching_conversations(
            jsonb_build_object('partition', tenant, 'any_failed', true), 'infinity', '', 20
        );
        select id, finished_at into run, failed_at from runs
        where conversation_id = any(failed) and reason = 'cap'
          and finished_at >= greatest(last_call, lower(period_of(cap, now())))
        order by finished_at desc limit 1;
        return next;
    end loop;
end
$$;
