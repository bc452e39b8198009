-- Tallies: small named values that the whole fleet changes, one transaction at a time.
--
-- A row that is updated in place grows a chain of versions under an old snapshot, and every read
-- walks it. A tally is instead written as a new row with a higher version, so a read finds it
-- first in the index, however many dead rows lie behind it.

create sequence tally_versions as bigint;

create table tallies (
    version    bigint not null default nextval('tally_versions'),
    expires_at timestamptz not null,
    name       text collate "C" not null,
    value      jsonb not null,
    primary key (name, version)
);

insert into churning_tables (name) values ('tallies');

alter table tallies set (
    autovacuum_vacuum_scale_factor = 0, toast.autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_threshold = 100, toast.autovacuum_vacuum_threshold = 100,
    autovacuum_vacuum_cost_delay = 0, toast.autovacuum_vacuum_cost_delay = 0,
    vacuum_truncate = false, toast.vacuum_truncate = false
);
