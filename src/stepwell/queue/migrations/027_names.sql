-- The types that claims use.

-- With this lock, finishes and enqueues wait at their first use of the table until the functions
-- have been replaced. Without it, one could be inside a function that is dropped.
lock table live_jobs in access exclusive mode;

alter type taker rename to claimant;
alter type exchange_request drop attribute job, add attribute served text;

-- What a node reads of a row of wakeups.
create type wakeup as (
    xid xid8, queue text, partition text, priority smallint,
    first_at timestamptz, first_id bigint, last_at timestamptz, last_id bigint
);
