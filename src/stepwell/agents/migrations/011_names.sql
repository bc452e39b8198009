-- A plain name for what a step commits, and a type for the messages that it appends.

alter type run_move rename to run_transition;

create type new_message as (
    conversation_id text, position integer, run_id text, withheld boolean, body json
);
