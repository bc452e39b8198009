-- Sequences and their jobs. See sql/sequences.sql.

create table sequences (key text primary key);

create table turns (
    job_id      bigint primary key,
    position    bigint generated always as identity,
    stopping_on bigint,  -- its job was cancelled, and stays the head while this node still runs it
    halted      boolean not null default false,  -- its job was discarded, and stays the head
    key         text not null
);
create index turns_in_line on turns (key, position);
create index turns_halted on turns (job_id) where halted;
create index turns_stopping on turns (stopping_on) where stopping_on is not null;

insert into churning_tables (name) values ('sequences'), ('turns');

alter table sequences set (
    autovacuum_vacuum_scale_factor = 0, toast.autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_threshold = 100, toast.autovacuum_vacuum_threshold = 100,
    autovacuum_vacuum_cost_delay = 0, toast.autovacuum_vacuum_cost_delay = 0,
    vacuum_truncate = false, toast.vacuum_truncate = false
);

alter table turns set (
    autovacuum_vacuum_scale_factor = 0, toast.autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_threshold = 100, toast.autovacuum_vacuum_threshold = 100,
    autovacuum_vacuum_cost_delay = 0, toast.autovacuum_vacuum_cost_delay = 0,
    vacuum_truncate = false, toast.vacuum_truncate = false
);
