-- Unresolved jobs: those that were enqueued by name when their worker was not published, or not in
-- the enqueuer's snapshot. A node that has the worker gives them its options before it claims them.

-- Returns whether the claimant may run unresolved jobs as they are. Only a node that publishes no
-- workers may, since it would never resolve them.
create or replace function runs_unresolved(claimant claimant) returns boolean
language plpgsql stable
as $$
begin
    return not exists (select from nodes where id = claimant.node and generation is not null);
end
$$;
