-- What a run that has a key was asked for, so that a repeat can be told from another request. See
-- client/repeats.py.

alter table runs add column fingerprint jsonb;
