-- How many jobs each waiting job or workflow still waits for. See sql/joins.sql.

create table countdowns (
    waiter    bigint not null,  -- a job or a workflow
    turn      bigint generated always as identity,
    remaining integer not null,
    primary key (waiter, turn)
);

insert into churning_tables (name) values ('countdowns');

alter table countdowns set (
    autovacuum_vacuum_scale_factor = 0, toast.autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_threshold = 100, toast.autovacuum_vacuum_threshold = 100,
    autovacuum_vacuum_cost_delay = 0, toast.autovacuum_vacuum_cost_delay = 0,
    vacuum_truncate = false, toast.vacuum_truncate = false
);
