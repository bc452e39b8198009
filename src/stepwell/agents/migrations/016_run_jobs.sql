-- Runs that are jobs, and steps that fan out. See sql/run_jobs.sql and sql/fan_out.sql.

alter table runs
    add column job_id   bigint,  -- the job that stands for the run, and ends with it
    add column join_job bigint;  -- the step that last waited for the run's children

alter type run_transition add attribute children jsonb;
