-- What a run's cost is made of.
--
-- An account changes only together with a row of `reservations` or `charges`. So a run's account is
-- the sum of its own rows and of its children's accounts, in any snapshot and after any crash.
--
-- The column `call` says whose a request was: attempt_id, number, step and position as in
-- model_calls, and its model. A charge's also has input_tokens, output_tokens, is_bound and failed.
-- A node of an earlier release gives none, and its requests leave no charge.

-- The requests that are charged to a top-level run, for the runs of its family.
create or replace view charged_requests as
select top_run, run_id, runs, job_id, made_at, settled_at, tokens, dollars, call from charges
union all
select top_run, runs[cardinality(runs)], runs, job_id, made_at, null, tokens, dollars, call
from reservations;

create or replace function children_record(p_run text) returns json
language plpgsql stable
as $$
begin
    return (
        select json_agg(json_build_object(
            'id', id, 'agent', (select agent from conversations where id = conversation_id),
            'state', state, 'position', parent_position, 'usage', usage,
            'created_at', created_at, 'finished_at', finished_at,
            'is_estimate', coalesce(estimates > 0, false),
            'dollars', (case when account.dollars is null or estimates > 0
                             then dollars_spent(child) else account.dollars end)::text
        ) order by number)
        from runs child
        left join lateral (select * from accounts where run_id = child.id limit 1) account on true
        where parent_run = p_run
    );
end
$$;

-- A counted run's `own` requests, and what each of its `deleted` children had cost.
create or replace function charges_record(p_run runs) returns json
language plpgsql stable
as $$
declare
    top constant text := p_run.budget -> 0 ->> 'run';
    depth constant integer := json_array_length(p_run.budget);
    own json;
    unlisted bigint;
    deleted json;
begin
    select json_agg(json_build_object(
               'call', call, 'dollars', dollars::text, 'made_at', made_at, 'settled_at', settled_at,
               -- A job that was claimed again started after its old requests.
               'is_under_way', (
                   select token is not null and started_at <= made_at from live_jobs where id = job_id
               )
           ) order by made_at),
           (select tokens from accounts where run_id = p_run.id) - coalesce(sum(tokens), 0)
    into own, unlisted
    from charged_requests where top_run = top and run_id = p_run.id;

    -- The whole family's requests are read only if the children that are left do not explain it.
    if unlisted > 0 and unlisted <> (
        select coalesce(sum((select tokens from accounts where run_id = child.id)), 0)
        from runs child where parent_run = p_run.id
    ) then
        select json_agg(child order by created_at) into deleted
        from (
            select min(made_at) as created_at, max(coalesce(settled_at, made_at)) as finished_at,
                   sum(dollars)::text as dollars,
                   bool_or(settled_at is null or call ? 'is_bound') as is_estimate
            from charged_requests request, lateral (select request.runs[depth + 1]) below (child_id)
            where top_run = top and request.runs[depth] = p_run.id and child_id is not null
            group by child_id
            having (select id from runs where id = child_id) is null
        ) child;
    end if;
    return json_build_object('own', own, 'deleted', deleted);
end
$$;
