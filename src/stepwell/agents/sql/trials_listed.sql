-- The list of trials. It counts the turns of only the trials that it gives. The verdicts are those of
-- `turns_of_trial`, but a trial's jobs are looked up in one scan, which is much quicker.

create or replace function list_trials(p_before timestamptz, p_before_id text, p_limit integer)
returns setof text
language sql stable
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
    select json_build_object(
        'id', id, 'candidate', candidate, 'agent', agent, 'created_at', created_at,
        'verdicts', (
            select json_build_object(
                'same', same, 'different', different, 'failed', failed, 'pending', pending,
                'skipped', total - same - different - failed - pending
            )
            from (
                select count(*) as total, count(*) filter (where verdict = 'same') as same,
                       count(*) filter (where verdict = 'different') as different,
                       count(*) filter (where verdict = 'failed') as failed,
                       array_agg(job_id) filter (where verdict is null) as job_ids
                from trial_turns where trial_id = trial.id
            ) counted, lateral (select count(*) from live_jobs where id = any(job_ids)) live (pending)
        )
    )::text
    from (
        select * from trials where (created_at, id) < (p_before, p_before_id)
        order by created_at desc, id desc limit p_limit
    ) trial
    order by created_at desc, id desc
$$;
