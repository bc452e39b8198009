-- What is needed to recover once a clock that was ahead has been corrected. See sql/clock.sql.
--
-- `timed_at` is what the clock showed when the row's run_at, expires_at or deadline was counted
-- from it. It is null if that time was given outright. No table is rewritten.

alter table live_jobs add column timed_at timestamptz;
alter table finished_jobs add column timed_at timestamptz;

alter table unique_keys add column timed_at timestamptz;
alter table unique_keys alter column timed_at set default clock_timestamp();

alter table waits add column timed_at timestamptz;
alter table waits alter column timed_at set default clock_timestamp();

-- The spans of recent ticks that were passed over. Each span begins at a tick.
alter table cron_entries add column unfired tstzmultirange not null default '{}';
