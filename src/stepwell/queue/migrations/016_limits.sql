-- A queue's limits: those that its nodes declare, and those that operators have set.

alter table queues
    add column declared jsonb not null default '{}',
    add column overrides jsonb not null default '{}';  -- where a null lifts a limit
