-- What turns were sent, and trials of a candidate on them. See sql/turn_inputs.sql and sql/trials.sql.

-- Every finish and enqueue locks this table first, so none of them can hold the tables below.
lock table live_jobs in access exclusive mode;

alter type run_transition add attribute request_hash text, add attribute request text;

-- The records of turns that have left no reply to carry them.
create table unanswered_turns (
    run_id   text not null references runs on delete cascade,
    position integer not null,  -- where the reply would have gone
    record   json not null,
    primary key (run_id, position)
);

create table trials (
    id         text primary key,
    created_at timestamptz not null default now(),
    sampled    integer not null,  -- how many turns it began with
    compares   boolean not null,  -- whether a function or a model compares its answers
    candidate  text not null,
    agent      text not null,     -- whose turns are tried
    worker     text not null,     -- of its jobs: it names the version of the candidate
    queue      text not null,
    budget     json not null      -- as in `runs`, with the trial's id for a run's
);
create index trials_by_age on trials (created_at, id);

-- An account is a run's or a trial's, and is deleted with it by the functions that delete those.
alter table accounts drop constraint accounts_run_id_fkey;

create table trial_turns (
    trial_id   text not null references trials on delete cascade,
    number     integer not null,
    run_id     text not null references runs on delete cascade,
    position   integer not null,
    job_id     bigint not null,
    verdict    text,   -- same, different, failed or skipped
    difference text,
    reason     text,
    before     jsonb,  -- the dollars, seconds and tokens of the stored call
    after      jsonb,
    copies     json,   -- the candidate's reply, and its instructions if they differ
    primary key (trial_id, number)
);
create index trial_turns_of_run on trial_turns (run_id);
