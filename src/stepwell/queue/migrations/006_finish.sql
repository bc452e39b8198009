-- The record that a finish passes on for each job that has ended.

-- `added` is how many jobs the ended job adds to its workflow.
create type ending as (
    id bigint, state text, expires_at timestamptz, uniqueness jsonb, join_ids bigint[],
    workflow_id bigint, added integer, sequence text, halts boolean, was_waiting boolean,
    has_waits boolean
);
