-- Recording the activity and the table sizes that the dashboard's charts show.

create or replace function record_activity(p_tallies jsonb, p_widths integer[]) returns void
language plpgsql
set lock_timeout = '500ms'
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
begin
    insert into activity as stored (
        at, waited, longest_wait, attempts, completed, retried, discarded, width, queue
    )
    select date_bin(make_interval(secs => width), now() - make_interval(secs => age), 'epoch'),
           sum(waited), max(longest_wait), sum(attempts), sum(completed), sum(retried),
           sum(discarded), width, queue
    from unnest(p_widths) width, jsonb_to_recordset(p_tallies) as (
        queue text, age float8, waited float8, longest_wait float8,
        attempts bigint, completed bigint, retried bigint, discarded bigint
    )
    group by width, 1, queue
    order by width, 1, queue  -- Every node locks rows in this order, to avoid deadlocks.
    on conflict (width, at, queue) do update
    set waited = stored.waited + excluded.waited,
        longest_wait = greatest(stored.longest_wait, excluded.longest_wait),
        attempts = stored.attempts + excluded.attempts,
        completed = stored.completed + excluded.completed,
        retried = stored.retried + excluded.retried,
        discarded = stored.discarded + excluded.discarded;
end
$$;

-- Adds this minute's sample, and deletes the samples and activity that are too old for any chart.
create or replace function sample_storage(p_tables jsonb, p_widths integer[], p_points integer)
returns void
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    seconds integer;
begin
    insert into storage_samples (at, tables) values (date_trunc('minute', now()), p_tables)
    on conflict do nothing;
    delete from storage_samples where at < now() - interval '7 days';
    foreach seconds in array p_widths loop
        delete from activity
        where width = seconds and at < now() - make_interval(secs => seconds * (p_points + 1));
    end loop;
end
$$;
