-- Contexts that came from SQL, which cannot validate them. See sql/raw_contexts.sql.

alter table conversations
    add column context_is_raw boolean,  -- no node has validated it yet
    add column raw_context_hash text;   -- of the context as SQL gave it
