-- How a new message makes the runs before it give way.

-- Whether a later, queued run is steering p_run, which must then give way.
create or replace function is_steered(p_run runs) returns boolean
language sql stable
return exists (
    select from runs
    where conversation_id = p_run.conversation_id and number > p_run.number
      and steers and state = 'queued'
);

-- Makes the conversation's other unfinished runs, and their sub-agents, give way to p_run, its last
-- queued run. The caller has locked the conversation.
--
-- If a run is marked as steered, so are the unfinished runs before it and below it, and a new child
-- inherits the mark. So each run is marked only once, however many messages steer it.
create or replace function steer(p_conversation text, p_run text, p_notify boolean) returns void
language plpgsql
as $$
declare
    last_number bigint;
    level text[];
begin
    update runs set steers = true where id = p_run and steers is null;
    last_number := (select number from runs where id = p_run);
    update runs set steered = true
    where conversation_id = p_conversation and number < last_number and finished_at is null
      and started_at is null and number > (
          select number from runs
          where conversation_id = p_conversation and number < last_number
            and (steered or started_at is not null)
          order by number desc limit 1
      );

    level := array(
        select id from runs
        where id = (select active_run from conversations where id = p_conversation)
          and steered is null
    );
    if level <> '{}' then
        perform lock_family(p_conversation);
    end if;
    -- Children are read after their parents are marked, so none that is just beginning is missed.
    while level <> '{}' loop
        update runs set steered = true where id = any(level);
        level := array(select id from runs where parent_run = any(level) and finished_at is null);
    end loop;

    perform close_approval(id, 'superseded', null, null, p_notify)
    from (
        select id from approvals where conversation_id = p_conversation and decided_as is null
        order by job_id
    ) open;
end
$$;

-- Applies a new message's `if_busy` to the active run. The caller has locked the conversation.
create or replace function steer_or_interrupt(
    p_conversation conversations, p_run text, p_how text, p_notify boolean
)
returns void
language plpgsql
as $$
begin
    if p_how = 'interrupt' then
        perform lock_family(p_conversation.id);
    end if;
    -- While an approval is open, any message steers: a model that sees the refused call without the
    -- new message may well ask again.
    if p_how is not null or exists (
        select from approvals where conversation_id = p_conversation.id and decided_as is null
    ) then
        perform steer(p_conversation.id, p_run, p_notify);
    end if;
    if p_how = 'interrupt' then
        perform cancel_unlocked_jobs((
            stop_run(p_conversation.active_run, 'interrupted by a new message', p_notify)
        ).job_ids, p_notify);
    end if;

    -- The job AGENT.steer calls end_waits until this run begins. Doing that here would miss a step
    -- that is executing now, and goes to sleep afterwards.
    perform insert_jobs(jsonb_build_array(jsonb_build_object(
        'worker', regexp_replace(root_job #>> '{follow_up,worker}', 'ended$', 'steer'),
        'queue', root_job #> '{follow_up,queue}', 'priority', 0, 'subject', id,
        'args', json_build_object('run', id)::text
    )), p_notify)
    from runs where id = p_run and steers and state = 'queued';
end
$$;

-- Cancels the jobs whose waiting holds up the steering run p_run: steps and tool calls that sleep,
-- and children that are not executing. Their follow-ups and `then=` steps then give way. A wait that
-- ends within p_grace seconds of the message is left to end by itself.
--
-- Returns for how many seconds p_run has been queued, or null if it no longer is.
create or replace function end_waits(p_run text, p_grace double precision, p_notify boolean)
returns double precision
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    steering runs := (select runs from runs where id = p_run);
    too_late timestamptz := steering.created_at + make_interval(secs => p_grace);
    family text[] := with_descendants(
        array(select active_run from conversations where id = steering.conversation_id)
    );
    steps bigint[];
    children bigint[];
begin
    if steering.state is distinct from 'queued' then
        return null;
    end if;
    steps := array(select unnest(awaited_jobs(run)) from runs run where id = any(family) and steered);
    children := array(
        select unnest(child_jobs(run)) from runs run
        where id = any(family) and steered and awaiting = array[join_job]
    );
    perform cancel_jobs(array(
        select id from live_jobs
        where id = any(steps || children) and coalesce(token::text, on_cancel) is null
          and greatest(run_at, now()) > too_late
          -- A call that waits for an approval or a sub-agent is woken when that has given way.
          -- A pause for the database is no sleep, and a call must not lose its result to one.
          and (id = any(children) or run_at > now() and waiting_for = 0 and not retrying
               and (awaiting ~ '^(approval|child) of job') is not true
               and wait_reason is distinct from 'database')
        for update skip locked
    ), p_notify, 'the user sent a new message, so the wait was ended. What was begun may go on');
    return date_part('epoch', now() - steering.created_at);
end
$$;
