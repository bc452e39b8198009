-- What the model is not to be shown, and the errors that only an operator is shown.

alter table conversations
    add column refused integer[],    -- the positions of refused messages and of their refusals
    add column unchecked integer[];  -- of messages whose run ended before it could tell of a guard

alter table runs
    add column guarded boolean,  -- its message has yet to pass its steps; null while that is unknown
    add column error json;       -- the exception that `detail` quotes

alter table messages add column error json;  -- for a tool's result: the exception behind it

alter type run_transition add attribute guarded boolean, add attribute error text;
alter type new_message add attribute error json;
