-- Summing the ledger for the dashboard. See ledger/breakdown.py.

-- The sums of some entries for each tenant, with a null day, and for each agent, model and day. Both
-- sets see the same entries, so they add up to the same total. A null key is no condition.
--
-- The planner expects nearly a group for each entry, and would sort them all on disk, twice.
create or replace function break_down_calls(
    p_partition text, p_agent text, p_model text, p_since timestamptz, p_until timestamptz
)
returns table (
    tenant text, agent_name text, model_name text, day date, calls bigint, tokens bigint,
    cost numeric, tokens_in bigint, tokens_out bigint, bound_calls bigint, unpriced_calls bigint,
    bound_cost numeric
)
language plpgsql stable
set search_path from current
set enable_sort = off set work_mem = '32MB' set max_parallel_workers_per_gather = 0
set jit = off set plan_cache_mode = force_custom_plan
as $$
begin
    return query
    select partition, agent, model, (called_at at time zone 'UTC')::date, count(*),
           sum(input_tokens + output_tokens)::bigint, coalesce(sum(dollars), 0),
           sum(input_tokens)::bigint, sum(output_tokens)::bigint,
           count(*) filter (where is_bound), count(*) filter (where dollars is null),
           coalesce(sum(dollars) filter (where is_bound), 0)
    from ledger_entries
    where called_at >= p_since and called_at < p_until
      and (p_partition is null or partition = p_partition)
      and (p_agent is null or agent = p_agent) and (p_model is null or model = p_model)
    group by grouping sets ((1), (2, 3, 4));
end
$$;
