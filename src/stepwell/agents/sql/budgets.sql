-- What runs with a budget have spent.
--
-- A call is charged to its run's account and to the account of each ancestor run. This chain of
-- accounts always starts with the top-level run's, whose lock covers the whole chain.

-- How many calls in flight have reservations with the account, which may soon be partly refunded. A
-- job that was claimed again started after its old reservation, which therefore does not count. The
-- age limit bounds the wait for a settlement that was lost, and the count stops early to be cheap.
create or replace function calls_under_way(p_top_run text, p_run text) returns bigint
language sql stable
return (
    select count(*) from (
        select from reservations
        where top_run = p_top_run and p_run = any(runs) and made_at > now() - interval '1 hour'
          and (select token is not null and started_at <= made_at from live_jobs where id = job_id)
        limit 16
    ) calls
);

-- About how many jobs may call a model at once, in the first of these runs and below it.
create or replace function jobs_abreast(p_runs text[]) returns numeric
language plpgsql stable
as $$
declare
    run text;
    jobs numeric := 1;
begin
    foreach run in array p_runs loop
        jobs := jobs * greatest(1, coalesce(
            (select case when awaiting = array[join_job] then coalesce(
                        (select remaining from countdowns where waiter = join_job
                         order by turn desc limit 1),
                        (select waiting_for from live_jobs where id = join_job)
                    ) else coalesce(calls_left, cardinality(awaiting)) end
             from runs where id = run),
            -- A trial's budget is to last for all its turns, even if a node loses its calls.
            (select sampled from trials where id = run)
        ));
    end loop;
    return jobs;
end
$$;

-- Locks a chain of accounts, and makes those that are missing. Returns their runs.
create or replace function lock_chain(p_accounts json, out chain text[])
language plpgsql
as $$
begin
    chain := array(select each ->> 'run' from json_array_elements(p_accounts) each);
    perform from accounts where run_id = chain[1] for no key update;
    if not found then
        insert into accounts (run_id) select id from runs where id = chain[1] for key share
        on conflict do nothing;
        perform from accounts where run_id = chain[1] for no key update;
    end if;
    if cardinality(chain) > 1 then
        insert into accounts (run_id) select id from runs
        where id = any(chain[2:]) and (select true from accounts where run_id = id) is null
        for key share
        on conflict do nothing;
    end if;
end
$$;

-- Charges a call's input, and from p_least_output to p_most_output tokens of output.
--
-- A call gets its share of what is left, so that the calls beside it need not wait: p_abreast is
-- how many its own job makes. Above p_ample_output it leaves a quarter of its share, so that the
-- run outlives a call that is lost. It always gets p_usual_output if that fits. If that does not
-- fit while other calls are in flight, `wait` is true.
--
-- Without room, `output` is null, `short_of` names the limit and `remaining` is what is left of it.
create or replace function reserve_call(
    p_accounts json, p_id uuid, p_job bigint, p_input bigint, p_least_output bigint,
    p_most_output bigint, p_input_dollars numeric, p_dollars_per_output numeric,
    p_usual_output bigint default null, p_ample_output bigint default null,
    p_abreast integer default 1, p_call jsonb default null,
    out output bigint, out short_of text, out remaining numeric, out wait boolean
)
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    chain text[] := lock_chain(p_accounts);
    usual bigint := coalesce(p_usual_output, p_most_output);
    account record;
    room record;
    callers numeric;
    under_way bigint;
    share numeric;
    cost numeric;
begin
    output := p_most_output;
    wait := false;
    for account in
        select run, run_id is null as deleted, max_tokens - tokens as tokens,
               max_dollars - coalesce(dollars, max_dollars) as dollars, max_turns - turns as turns
        from json_to_recordset(p_accounts)
            as limits (run text, max_tokens bigint, max_dollars numeric, max_turns integer)
        left join lateral (select * from accounts where run_id = run limit 1) spent on true
    loop
        select * into room
        from (values
            ('account', 0, case when account.deleted then -1 end),
            ('turns', account.turns, case when account.turns < 1 then -1 end),
            ('tokens', account.tokens, account.tokens - p_input),
            ('dollars', account.dollars, case
                when account.dollars < p_input_dollars then -1
                else floor((account.dollars - p_input_dollars) / nullif(p_dollars_per_output, 0))
            end)
        ) limits (name, remaining, fits)
        where fits is not null
        order by fits
        limit 1;
        continue when not found;

        callers := p_abreast * jobs_abreast(chain[array_position(chain, account.run):]);
        under_way := case
            when callers > 1 or room.fits < usual then calls_under_way(chain[1], account.run) else 0
        end;
        if room.fits < usual and under_way > 0 then
            wait := true;
        elsif room.fits < p_least_output then
            select null, room.name, room.remaining, false into output, short_of, remaining, wait;
            return;
        else
            callers := greatest(callers - under_way, 1);
            share := least(
                account.tokens / callers - p_input,
                (account.dollars / callers - p_input_dollars) / nullif(p_dollars_per_output, 0)
            );
            share := floor(least(share, greatest(p_ample_output, share * 0.75)));
            output := least(output, room.fits, greatest(share, usual));
        end if;
    end loop;
    if wait then
        output := null;
        return;
    end if;

    cost := p_input_dollars + p_dollars_per_output * output;
    update accounts
    set tokens = tokens + p_input + output, dollars = dollars + coalesce(cost, 0), turns = turns + 1,
        estimates = estimates + 1
    where run_id = any(chain);
    insert into reservations (top_run, id, job_id, tokens, dollars, runs, call)
    values (chain[1], p_id, p_job, p_input + output, cost, chain, p_call);
end
$$;

-- Replaces a reservation with what the call used, at most once. p_outcome is laid over the
-- reservation's `call` to make its charge, and is null for a call that cost nothing.
create or replace function settle_call(
    p_top_run text, p_id uuid, p_tokens bigint, p_dollars numeric, p_turns integer,
    p_outcome jsonb default null
) returns void
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    reserved reservations;
begin
    perform from accounts where run_id = p_top_run for no key update;
    delete from reservations where top_run = p_top_run and id = p_id returning * into reserved;

    update accounts
    set tokens = tokens - reserved.tokens + p_tokens, turns = turns - 1 + p_turns,
        dollars = dollars - coalesce(reserved.dollars, 0) + p_dollars,
        estimates = estimates - 1 + coalesce(p_outcome ? 'is_bound', false)::integer
    where run_id = any(reserved.runs);
    if reserved.call is not null and p_outcome is not null then
        insert into charges (id, job_id, made_at, top_run, run_id, runs, tokens, dollars, call)
        values (p_id, reserved.job_id, reserved.made_at, p_top_run,
                reserved.runs[cardinality(reserved.runs)], reserved.runs, p_tokens, p_dollars,
                reserved.call || p_outcome);
    end if;
end
$$;

-- Charges what was spent with no reservation.
create or replace function charge_accounts(
    p_accounts json, p_tokens bigint, p_dollars numeric, p_turns integer,
    p_job bigint default null, p_call jsonb default null
) returns void
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    chain text[] := lock_chain(p_accounts);
begin
    update accounts
    set tokens = tokens + p_tokens, dollars = dollars + p_dollars, turns = turns + p_turns,
        estimates = estimates + coalesce(p_call ? 'is_bound', false)::integer
    where run_id = any(chain);
    insert into charges (id, job_id, made_at, top_run, run_id, runs, tokens, dollars, call)
    select gen_random_uuid(), p_job, now(), run_id, chain[cardinality(chain)], chain, p_tokens,
           p_dollars, p_call
    from accounts where run_id = chain[1] and p_call is not null;
end
$$;

-- The seconds until the first of the accounts runs out of time.
create or replace function seconds_left(p_accounts json) returns double precision
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
begin
    return (
        select min(max_seconds - date_part('epoch', clock_timestamp() - coalesce(
            (select started_at from runs where id = run),
            (select created_at from trials where id = run)
        )))
        from json_to_recordset(p_accounts) as limits (run text, max_seconds double precision)
    );
end
$$;

-- Adds the usage of a model call that is not a turn. It has a lock timeout because a sender's open
-- transaction may hold the run's lock.
create or replace function count_usage(p_run text, p_usage bigint[]) returns void
language plpgsql
set lock_timeout = '250ms'
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
begin
    update runs set usage = add_usage(usage, p_usage) where id = p_run;
end
$$;
