-- Keeping a step's own transaction from committing once its run has been stopped. That transaction
-- may have a snapshot from before the stop: see finish_in_transaction.

-- Raises a serialization failure if p_run was stopped after the snapshot was taken.
--
-- The caller's lock on the run does not always do so: if another session shared that lock when the
-- stop began, PostgreSQL forgets that the stop had it FOR UPDATE. So this meets another row that
-- every stop writes, and that no other step of the run does.
create or replace function require_unstopped(p_run runs, p_position integer) returns void
language plpgsql
as $$
begin
    if p_run.calls_left is null and cardinality(p_run.awaiting) = 1 then
        perform from conversations where id = p_run.conversation_id for share skip locked;
        return;
    end if;
    -- A call's siblings write the conversation's row when they ask for approval.
    begin
        insert into messages (conversation_id, position, run_id, body)
        values (p_run.conversation_id, p_position, p_run.id, 'null')
        on conflict do nothing;
        raise sqlstate 'SW000';
    exception when sqlstate 'SW000' then
    end;
end
$$;

-- Stands in for advance_runs while a step's transaction records its outcome. The lock lets the
-- run's other steps commit, but not stop_run.
create or replace function advance_runs_fence(p_transitions jsonb) returns jsonb
language plpgsql
as $$
declare
    job_id text;
    transition jsonb;
    run runs;
    refused text[] := '{}';
begin
    for job_id, transition in select * from jsonb_each(p_transitions) loop
        select * into run from runs where id = transition ->> 'run' for key share;
        if found and awaits(run, (transition -> 'step')::bigint) then
            perform require_unstopped(run, (transition -> 'at')::integer);
        else
            refused := refused || job_id;
        end if;
    end loop;
    return jsonb_build_object('refused', refused);
end
$$;
