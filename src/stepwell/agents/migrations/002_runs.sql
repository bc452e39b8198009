-- What a step commits with its outcome. Migration 11 renames it to run_transition.

create type run_move as (
    run text, conversation text, step bigint, at integer, messages text[], length integer,
    turns integer, next jsonb[], usage bigint[], setup_hash text, setup text, withheld boolean,
    ending jsonb, drafted boolean, hand_to jsonb
);
