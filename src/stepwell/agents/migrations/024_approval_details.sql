-- Why a tool asks for approval, and what a call that is left passes on to its later batch.

-- For a reply: each value's JSON as a string, by the index of the call.
alter table messages add column left_with jsonb;

alter table approvals add column details json;  -- of NeedsApproval
