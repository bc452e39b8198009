-- A queue's limits as one claim sees them, and a job that may pass them. See sql/gate.sql.

create type gate as (
    global_limit    integer,
    rate            rate,
    partition_limit integer,
    partition_rate  rate,
    queue           text,
    moment          bigint,
    shares          jsonb,    -- as stored, by node: epoch, notify, workers, waits_since, running
    workers         integer,  -- a hash of those that this node knows
    has_rivals      boolean,  -- whether another node knows other workers
    is_shut_out     boolean,  -- whether this node has a job that the global limit holds back
    reserved        integer,  -- slots left to rivals
    others          jsonb,    -- the other nodes' jobs, by partition
    own             jsonb,    -- this node's
    slots           integer,  -- how many more jobs may pass
    unspent         bigint,   -- of the queue's rate
    spent           bigint,
    unmet           bigint    -- the weight that the queue's rate had no room for
);

create type candidate as (id bigint, at bigint, weight bigint);
