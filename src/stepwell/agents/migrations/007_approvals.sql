-- Tool calls that wait for a person. See sql/approvals.sql.

create sequence approval_changes;

create table approvals (
    id              text primary key,
    conversation_id text not null,
    run_id          text not null,
    job_id          bigint not null,
    position        integer not null,  -- of the first result that the run lacked when this was asked
    asked_as        bigint not null default nextval('approval_changes'),
    decided_as      bigint,
    state           text not null default 'pending',  -- approved, denied, superseded, expired
    agent           text not null,
    tool            text not null,
    arguments       json not null,
    decided_by      text,
    reason          text,
    created_at      timestamptz not null default now(),
    expires_at      timestamptz,
    decided_at      timestamptz
);
create index approvals_of_conversation on approvals (conversation_id, asked_as);
create index approvals_pending on approvals (asked_as) where state = 'pending';

insert into churning_tables (name) values ('approvals');

alter table approvals set (
    autovacuum_vacuum_scale_factor = 0, toast.autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_threshold = 100, toast.autovacuum_vacuum_threshold = 100,
    autovacuum_vacuum_cost_delay = 0, toast.autovacuum_vacuum_cost_delay = 0,
    vacuum_truncate = false, toast.vacuum_truncate = false
);
