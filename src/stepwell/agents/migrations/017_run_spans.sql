-- A run's span is exported when the run has ended. See sql/run_spans.sql.

-- What the span began with. It is null if the run is not traced, or if an earlier release began it.
alter table runs add column span jsonb;

-- The spans of ended runs, until a node takes them. A row outlives its conversation, so that the
-- trace keeps its root. It then names neither the run nor the conversation.
create table ended_spans (
    id     bigint generated always as identity primary key,
    run_id text unique references runs on delete set null,
    span   jsonb not null
);

insert into churning_tables (name) values ('ended_spans');

alter table ended_spans set (
    autovacuum_vacuum_scale_factor = 0, toast.autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_threshold = 100, toast.autovacuum_vacuum_threshold = 100,
    autovacuum_vacuum_cost_delay = 0, toast.autovacuum_vacuum_cost_delay = 0,
    vacuum_truncate = false, toast.vacuum_truncate = false
);
