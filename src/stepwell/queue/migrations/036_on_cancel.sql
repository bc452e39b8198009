-- A job whose work goes on while it waits, such as a run of an agent. See stop_subjects.

-- The name of the function that stops that work. While it is set, the job counts as executing.
alter table live_jobs add column on_cancel text;
alter table finished_jobs add column on_cancel text;
