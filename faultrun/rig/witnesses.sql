-- What the run records beside stepwell's own tables. No table of effects has a unique
-- constraint: a doubled write must be stored, for the checker to find.

create schema faults;

-- Ids pass 2^31 in the first wave.
select setval('stepwell.job_ids', 2147483648 - 500);

create table faults.batches (number integer primary key, tries integer not null default 1);

-- began and ended are read off the machine's clock, which the nodes and the servers share.
create table faults.effects (
    key text not null, job_id bigint not null, token bigint not null, began float8, ended float8,
    level text default current_setting('transaction_isolation'), note json, writer text
);

create function stepwell.record_effects(p_effects jsonb) returns jsonb
language sql
as $$
    insert into faults.effects
    select effect.* from jsonb_each(p_effects), jsonb_populate_record(null::faults.effects, value) effect;
    select null::jsonb
$$;

create table faults.registrations (
    id bigint primary key, name text not null, ended_by text, ended_at timestamptz,
    lease_left interval
);

create function faults.witness_registration() returns trigger
language plpgsql
as $$
begin
    if tg_op = 'INSERT' then
        insert into faults.registrations values (new.id, new.name);
    else
        update faults.registrations
        set ended_by = current_setting('application_name'),
            ended_at = clock_timestamp(),
            lease_left = old.expires_at - clock_timestamp()
        where id = old.id;
    end if;
    return null;
end
$$;

create trigger witness after insert or delete on stepwell.nodes
for each row execute function faults.witness_registration();

-- Claims that ended in a rescue, a release or a snooze. Only a rescue has a reason.
create table faults.returned_claims (
    job_id bigint not null, node bigint, reason text, node_registered boolean not null,
    by_its_node boolean not null
);

create function faults.witness_return() returns trigger
language plpgsql
as $$
begin
    insert into faults.returned_claims values (
        old.id, old.node,
        case when new.rescues > old.rescues then new.errors -> -1 ->> 'message' end,
        exists (select from stepwell.nodes where id = old.node),
        current_setting('application_name') is not distinct from 'stepwell node ' || old.node
    );
    return null;
end
$$;

create trigger witness after update on stepwell.live_jobs
for each row when (new.rescues > old.rescues or new.attempt < old.attempt)
execute function faults.witness_return();
