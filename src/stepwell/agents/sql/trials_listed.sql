-- The list of trials. It counts the turns of only the trials that it gives.

create or replace function list_trials(p_before timestamptz, p_before_id text, p_limit integer)
returns setof text
language sql stable
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off
as $$
    select json_build_object(
        'id', id, 'candidate', candidate, 'agent', agent, 'created_at', created_at,
        'verdicts', (
            select json_object_agg(verdict, count)
            from (select verdict, count(*) from turns_of_trial(trial.id) group by 1) counted
        )
    )::text
    from (
        select * from trials where (created_at, id) < (p_before, p_before_id)
        order by created_at desc, id desc limit p_limit
    ) trial
    order by created_at desc, id desc
$$;
