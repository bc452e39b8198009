-- What a node sends in an exchange.

create type exchange_request as (
    taker taker, queues text[], room jsonb, slots jsonb, claims jsonb, snapshot pg_snapshot,
    xid xid8, horizon double precision, notify boolean, job jsonb
);
