-- The values that steps and tools emit. A sub-agent's belong to the top-level run, as its approvals
-- do, and to the call of that run that waits for the sub-agent.

-- Adds an attempt's next values, a JSON text each, of which the first has the ordinal p_first. It
-- adds nothing unless the claim holds and the job's work is still awaited. With p_again, it skips
-- the values that an earlier call has added.
--
-- The top-level run's row is the only lock. Under it, numbers are taken in the order of commits,
-- and no value is added after its call's result, the run's end or an erasure.
create or replace function add_emitted(
    p_run text, p_job bigint, p_token bigint, p_position integer, p_call integer, p_first integer,
    p_values json, p_again boolean, p_notify boolean
) returns void
language plpgsql
set lock_timeout = '50ms'
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    run runs;
    awaited bigint := p_job;
    added integer := p_first - 1;
    latest integer;
begin
    select * into run from runs where id = p_run;
    if not (found and awaits(run, p_job)) then
        return;
    end if;
    while run.parent_run is not null loop
        awaited := run.parent_job;
        select * into run from runs where id = run.parent_run;
    end loop;
    select * into run from runs where id = run.id and finished_at is null for no key update;
    if not (found and awaits(run, awaited))
        or not exists (select from live_jobs where id = p_job and token = p_token)
    then
        return;
    end if;

    if awaited <> p_job and awaited = run.join_job then
        p_position := run.length;
        p_call := null;
    elsif awaited <> p_job then
        select (args ->> 'at')::integer, (args ->> 'call')::integer into p_position, p_call
        from live_jobs where id = awaited;
        if not found then
            return;
        end if;
    end if;
    if p_again then
        added := greatest(added, (
            select max(ordinal) from emitted
            where run_id = run.id and job_id = p_job and token = p_token
        ));
    end if;
    latest := coalesce((select max(number) from emitted where run_id = run.id), 0);
    insert into emitted (run_id, number, position, call, job_id, token, ordinal, value)
    select run.id, latest + p_first - 1 + place - added, p_position, p_call, p_job, p_token,
           p_first - 1 + place, value::json
    from json_array_elements_text(p_values) with ordinality given (value, place)
    where p_first - 1 + place > added;
    perform announce_change(array[run.conversation_id], p_notify);
end
$$;

-- A page of the run's values after number p_after, each as [number, position, call, value]. It
-- leaves out those whose place is before the message at p_from. `more` says whether others follow.
create or replace function read_emitted(
    p_run text, p_after integer, p_from integer, out page json, out more boolean
)
language plpgsql stable
as $$
declare
    wanted no scroll cursor for
        select json_build_array(number, position, call, value)::text as part from emitted
        where run_id = p_run and number > p_after and position + coalesce(call, 0) >= p_from
        order by number;
    parts text[];
    room integer := 262144;
begin
    more := false;
    for entry in wanted loop
        more := room < 0;
        exit when more;
        parts := array_append(parts, entry.part);
        room := room - greatest(octet_length(entry.part), 500);
    end loop;
    page := '[' || array_to_string(parts, ',') || ']';
end
$$;
