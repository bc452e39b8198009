-- A rate, and one slice of what was spent under it. Times are in microseconds.

create type rate as (amount bigint, per bigint);
create type slice as (first_at bigint, last_at bigint, spent bigint);
