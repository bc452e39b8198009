-- How a stored job is read: its state, its arguments, and the public view.

-- No row is rewritten when it falls due, so a live job's state is derived.
create or replace function state_of(job live_jobs) returns text
language sql volatile
return case
    when job.token is not null then 'executing'
    when job.waiting_for > 0 then 'waiting'
    when job.run_at <= clock_timestamp() then 'available'
    when job.awaiting is not null then 'waiting'
    when job.retrying then 'retryable'
    else 'scheduled'
end;

-- Converts arguments to jsonb so that they can be compared. jsonb refuses NUL and lone surrogates,
-- so each is written as U+0001 and its hex code, and so is U+0001 itself. Escaped backslashes are
-- rewritten first, so that every backslash that remains starts an escape.
create or replace function comparable(value json) returns jsonb
language sql immutable
return regexp_replace(
    replace(value::text, $$\\$$, $$\u005c$$),
    $$\\u(000[01]|d[89ab]..(?!\\ud[c-f])|(?<!\\ud[89ab]..\\u)d[c-f]..)$$, $$\\u0001\1$$, 'gi'
)::jsonb;

create or replace view jobs as
select id, worker, queue, state_of(job) as state, priority, attempt, max_attempts, args,
       null::json as result, coalesce(errors, '[]') as errors, coalesce(tags, '{}') as tags,
       coalesce(meta, '{}') as meta, progress, parent_id, created_at, due_at, run_at, started_at,
       null::timestamptz as finished_at, nullif(partition, '') as partition, weight,
       case when token is null and run_at > now() then awaiting end as awaiting,
       workflow_id, sequence, subject as run_id
from live_jobs job
union all
select id, worker, queue, state, priority, attempt, max_attempts, args,
       result, coalesce(errors, '[]'), coalesce(tags, '{}'),
       coalesce(meta, '{}'), progress, parent_id, created_at, due_at, run_at, started_at,
       finished_at, nullif(partition, ''), weight, null, workflow_id, sequence, subject
from finished_jobs;

-- The highest id that any job has been given. Selecting from the sequence would need a right that
-- a role with only USAGE lacks.
create or replace function newest_job_id() returns bigint
language sql volatile
return coalesce(pg_sequence_last_value('job_ids'), 0);
