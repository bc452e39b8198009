-- Finding what a turn's model was sent. turn_inputs/record.py describes the records.

-- Stores the record of a turn's last attempt, which has left no reply. It stores nothing for a
-- conversation that is being erased, and an erasure that comes later waits and then sees it.
create or replace function keep_unanswered_turn(
    p_run text, p_position integer, p_record text, p_hash text, p_body text
) returns void
language plpgsql
set lock_timeout = '250ms'
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    conversation text;
begin
    select id into conversation from conversations
    where id = (select conversation_id from runs where id = p_run)
    for key share skip locked;
    if found then
        perform use_setup(conversation, p_hash, p_body);
        insert into unanswered_turns (run_id, position, record)
        values (p_run, p_position, p_record::json)
        on conflict (run_id, position) do update set record = excluded.record;
    end if;
end
$$;

-- The turn at a position, of p_run if that is given. It is the one whose reply is there, or else the
-- last that was sent, or else the one that a run is at or has stopped at.
create or replace function find_turn(p_conversation text, p_position integer, p_run text)
returns text
language plpgsql stable
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    answered_by text := (
        select run_id from messages message
        where conversation_id = p_conversation and position = p_position and is_reply(message)
    );
begin
    return (
        select json_build_object(
            'run', id, 'number', number, 'is_answered', id is not distinct from answered_by,
            'record', record, 'setup', setup,
            'own', first_position + (resumed is not true)::integer,
            'refused', (select refused from conversations where id = p_conversation)
        )::text
        from runs run, lateral (
            select (select record from unanswered_turns where run_id = run.id and position = p_position)
        ) unanswered (record)
        where conversation_id = p_conversation and id = coalesce(p_run, id) and (
            id = answered_by or record is not null
            or length = p_position and state in ('running', 'failed', 'cancelled')
               and guarded is not true
        )
        order by id is not distinct from answered_by desc, record is not null desc, number desc
        limit 1
    );
end
$$;
