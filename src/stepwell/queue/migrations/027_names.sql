-- breaking
-- Plain names for types, tables and columns. A node of an earlier release can still commit the
-- outcomes of the jobs that it holds, but it claims no more.

-- Finishes wait here, at their first statement. Otherwise one could wait for a table below in the
-- middle of a function that the same transaction replaces.
lock table live_jobs in access exclusive mode;

alter type taker rename to claimant;
alter type exchange_request rename attribute taker to claimant;
alter type exchange_request rename attribute room to free_slots;
alter type exchange_request rename attribute slots to node_limits;
alter type exchange_request drop attribute job;

-- What a node reads of a row of wakeups.
create type wakeup as (
    xid xid8, queue text, partition text, priority smallint,
    first_at timestamptz, first_id bigint, last_at timestamptz, last_id bigint
);

alter table turns rename to sequence_jobs;
alter table sequence_jobs rename constraint turns_pkey to sequence_jobs_pkey;
alter index turns_in_line rename to sequence_jobs_in_order;
alter index turns_halted rename to sequence_jobs_halted;
alter index turns_stopping rename to sequence_jobs_stopping;
alter sequence turns_position_seq rename to sequence_jobs_position_seq;
update churning_tables set name = 'sequence_jobs' where name = 'turns';

alter table countdowns rename column turn to version;
alter sequence countdowns_turn_seq rename to countdowns_version_seq;
