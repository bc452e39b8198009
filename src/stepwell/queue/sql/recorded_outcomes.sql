-- Completing a job inside its own transaction, at any isolation level.
--
-- A finish must see what others have just committed: a countdown, a run, even the job's own
-- checkpoint. Above read committed it cannot. There the job's transaction only records the outcome,
-- and the next finish of that job applies the record in place of whatever outcome it was given. So
-- once the writes have committed, the job completes, even if it is cancelled or its node dies.

-- Returns what finish returns, or else lists the job as "recorded".
create or replace function finish_in_transaction(
    p_outcomes jsonb, p_notify boolean, p_attached jsonb
) returns json
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    job live_jobs;
    job_id bigint;
    outcome jsonb;
    fence text := p_attached #>> '{0,function}' || '_fence';
    applied record;
    by_names jsonb;
begin
    if current_setting('transaction_isolation') in ('read committed', 'read uncommitted') then
        return finish(p_outcomes, p_notify, p_attached);
    end if;

    -- This lock passes over the updates that save a checkpoint, however old the snapshot. A finish
    -- locks the job FOR UPDATE, so it either waits for this transaction or makes it fail here.
    select key, value into job_id, outcome from jsonb_each(p_outcomes);
    select workflow_id, join_ids into job.workflow_id, job.join_ids from live_jobs
    where id = job_id and token = (outcome ->> 'token')::bigint
    for key share;
    if not found then
        return json_build_object('lost', array[job_id]);
    end if;

    -- An attachment runs here, with the job's writes, unless it needs read committed too. It then
    -- has a function NAME_fence, which refuses what it would refuse, and locks what decides that.
    if to_regprocedure(quote_ident(fence) || '(jsonb)') is not null then
        applied := apply_attachments(jsonb_set(p_attached, '{0,function}', to_jsonb(fence)), null);
    else
        applied := apply_attachments(coalesce(p_attached, '[]'), null);
        p_attached := null;
    end if;
    if applied.refused <> '{}' then
        return json_build_object('cancelled', array[job_id]);
    end if;

    if outcome ? 'grow' and job.workflow_id is not null then
        begin  -- A trial, so that a name that is taken fails the job before its writes commit.
            perform add_to_workflow(job.workflow_id, outcome #> '{grow,jobs}', job.join_ids);
            raise sqlstate 'SW000';
        exception when sqlstate 'SW000' then
        end;
    end if;

    -- So must a job by name that its worker refuses.
    by_names := jsonb_path_query_array(
        jsonb_build_array(outcome -> 'next', outcome -> 'then', outcome #> '{grow,jobs}', applied.jobs),
        '$[*] ? (exists(@.given))'
    );
    if by_names <> '[]' then
        perform resolve_workers(by_names);
    end if;

    insert into recorded_outcomes (job_id, outcomes, attached, replies, jobs)
    values (job_id, p_outcomes, p_attached, applied.replies, applied.jobs);
    return json_build_object('recorded', array[job_id]);
end
$$;

-- Applies the recorded outcomes of any of the jobs, and says how those jobs have ended.
create or replace function finish_recorded(
    p_ids bigint[], p_notify boolean,
    out completed bigint[], out discarded bigint[], out replies jsonb
)
language plpgsql
as $$
declare
    recorded recorded_outcomes;
    ids bigint[] := array(select job_id from recorded_outcomes where job_id = any(p_ids));
    report jsonb;
begin
    if ids = '{}' then
        return;
    end if;
    perform from live_jobs where id = any(ids) order by id for update;
    for recorded in delete from recorded_outcomes where job_id = any(ids) returning * loop
        begin
            report := finish(recorded.outcomes, p_notify, recorded.attached);
            if recorded.jobs <> '[]' then
                perform insert_jobs(recorded.jobs, p_notify);
            end if;
            completed := completed || recorded.job_id;
            replies := coalesce(replies, '{}') || recorded.replies
                || coalesce(nullif(report -> 'replies', 'null'), '{}');
        exception
        when transaction_rollback or lock_not_available or insufficient_resources then
            raise;
        when others then
            -- Running the job again would repeat its writes.
            perform finish(jsonb_build_object(recorded.job_id, jsonb_build_object(
                'token', recorded.outcomes #> array[recorded.job_id::text, 'token'],
                'kind', 'discarded',
                'error', jsonb_build_object('type', 'OutcomeRefused', 'message',
                    'its transaction has committed, but its outcome was then refused: ' || sqlerrm)
            )), p_notify);
            discarded := discarded || recorded.job_id;
        end;
    end loop;
end
$$;
