-- When a job last began to wait, and for what, so that its next attempt can report the wait as a
-- span. The wait lasts until run_at. Both are null for a job that has only waited since its enqueue.
alter table live_jobs add column wait_began_at timestamptz, add column wait_reason text;
alter table finished_jobs add column wait_began_at timestamptz, add column wait_reason text;
