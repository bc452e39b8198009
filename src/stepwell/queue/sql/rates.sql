-- Rates: at most an amount in any period.
--
-- A rate's tally lists what was spent in the last period, in slices of a twentieth of the period. A
-- slice counts until a whole period after its last charge, so any error is on the side of admitting
-- too little. Times are in microseconds, and the caller holds the lock that guards the tally.

-- What was charged in the future, by a clock that has since been corrected, counts as charged now.
create or replace function slices(p_tally text, p_rate rate, p_now bigint) returns slice[]
language plpgsql
as $$
declare
    stored jsonb := read_tally(p_tally);
begin
    return array(
        select (
            least((part -> 0)::bigint, p_now), least((part -> 1)::bigint, p_now), (part -> 2)::bigint
        )::slice
        from jsonb_array_elements(stored) part
        where (part -> 1)::bigint + p_rate.per > p_now
    );
end
$$;

create or replace function store_slices(p_tally text, p_rate rate, p_slices slice[]) returns void
language plpgsql
as $$
begin
    perform write_tally(
        p_tally, jsonb_agg(jsonb_build_array(first_at, last_at, spent)),
        from_micros(max(last_at) + p_rate.per)
    ) from unnest(p_slices);
end
$$;

-- Returns the amount that may still be spent, or null if there is no rate.
create or replace function unspent(p_slices slice[], p_rate rate) returns bigint
language plpgsql immutable
as $$
declare
    part slice;
begin
    foreach part in array coalesce(p_slices, '{}') loop
        p_rate.amount := p_rate.amount - part.spent;
    end loop;
    return p_rate.amount;
end
$$;

-- Returns the time when p_weight will fit in the rate, or null if it fits now. A weight above the
-- rate's amount fits once the whole amount is unspent.
create or replace function fits_at(p_slices slice[], p_rate rate, p_weight bigint) returns bigint
language plpgsql immutable
as $$
declare
    lacking bigint := least(p_weight, p_rate.amount) - unspent(p_slices, p_rate);
    part slice;
begin
    if lacking > 0 then
        foreach part in array p_slices loop
            lacking := lacking - part.spent;
            exit when lacking <= 0;
        end loop;
    end if;
    return part.last_at + p_rate.per;
end
$$;

-- Like fits_at, for a tally. A charge from the future is stored as made now, or it would be now
-- again at the next try, and the wait would not end.
create or replace function room_at(p_tally text, p_rate rate, p_weight bigint, p_now bigint)
returns bigint
language plpgsql
as $$
declare
    recent slice[] := slices(p_tally, p_rate, p_now);
    until bigint := fits_at(recent, p_rate, p_weight);
begin
    if until is not null and (recent[cardinality(recent)]).last_at = p_now then
        if (read_tally(p_tally) -> -1 -> 1)::bigint > p_now then
            perform store_slices(p_tally, p_rate, recent);
        end if;
    end if;
    return until;
end
$$;

create or replace function charge(p_tally text, p_rate rate, p_weight bigint, p_now bigint)
returns void
language plpgsql
as $$
declare
    recent slice[] := slices(p_tally, p_rate, p_now);
    latest slice := recent[cardinality(recent)];
begin
    if p_now < latest.first_at + p_rate.per / 20 then
        recent[cardinality(recent)] :=
            (latest.first_at, greatest(latest.last_at, p_now), latest.spent + p_weight)::slice;
    else
        recent := recent || (p_now, p_now, p_weight)::slice;
    end if;
    perform store_slices(p_tally, p_rate, recent);
end
$$;

-- Adjusts an earlier charge in the slice that recorded it. If that slice has expired, an increase
-- is charged now and a decrease is ignored.
create or replace function amend(p_tally text, p_rate rate, p_charged_at bigint, p_change bigint)
returns void
language plpgsql
as $$
declare
    moment bigint := to_micros(clock_timestamp());
    recent slice[] := slices(p_tally, p_rate, moment);
    part slice;
begin
    for i in 1..cardinality(recent) loop
        part := recent[i];
        if p_charged_at between part.first_at and part.last_at then
            part.spent := greatest(part.spent + p_change, 0);
            recent[i] := part;
            perform store_slices(p_tally, p_rate, recent);
            return;
        end if;
    end loop;
    if p_change > 0 then
        perform charge(p_tally, p_rate, p_change, moment);
    end if;
end
$$;

-- Charges every weight to its named rate, or charges none. `wait` is null if the weights were
-- charged, and otherwise says how long to wait.
create or replace function take_rates(p_costs jsonb, out taken_at bigint, out wait bigint)
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    cost record;
begin
    for cost in select key from jsonb_each(p_costs) order by key collate "C" loop
        perform lock_tally('rate ' || cost.key);
    end loop;
    taken_at := to_micros(clock_timestamp());

    select max(room_at('rate ' || key, rate, (value -> 'weight')::bigint, taken_at)) - taken_at
    into wait
    from jsonb_each(p_costs), jsonb_populate_record(null::rate, value) rate;

    if wait is null then
        perform charge('rate ' || key, rate, (value -> 'weight')::bigint, taken_at)
        from jsonb_each(p_costs), jsonb_populate_record(null::rate, value) rate;
    end if;
end
$$;

create or replace function correct_rate(
    p_name text, p_rate jsonb, p_taken_at bigint, p_change bigint
)
returns void
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
begin
    perform lock_tally('rate ' || p_name);
    perform amend('rate ' || p_name, jsonb_populate_record(null::rate, p_rate), p_taken_at, p_change);
end
$$;
