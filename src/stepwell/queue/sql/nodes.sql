-- Nodes, their leases, and the leader.

create or replace function register_node(
    p_id bigint, p_name text, p_queues jsonb, p_limits jsonb, p_workers text[], p_lease interval,
    p_is_guest boolean default false
) returns void
language plpgsql
set lock_timeout = 0
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
begin
    insert into nodes (id, name, queues, limits, workers, lease, expires_at, is_guest)
    values (p_id, p_name, p_queues, p_limits, p_workers, p_lease, now() + p_lease, p_is_guest);
    perform review_limits(array(
        select jsonb_object_keys(p_limits)
        union all
        select name from queues where declared <> '{}' and p_queues ? name
    ));
end
$$;

create or replace function deregister_node(p_id bigint) returns void
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
begin
    delete from leader where node = p_id;
    delete from nodes where id = p_id;
    perform review_all_limits();
end
$$;

-- A node sends five heartbeats in each lease, so this test allows for one missed heartbeat.
create or replace function is_beating(node nodes) returns boolean
language sql stable
return node.expires_at - node.lease / 2 > now();

-- A lease that ends more than its own length from now was taken while the clock was ahead.
create or replace function still_leads(held leader, p_lease interval) returns boolean
language sql
return held.expires_at - clock_timestamp()
    between '1 microsecond' and coalesce((select lease from nodes where id = held.node), p_lease);

-- Renews the leader's lease if p_node holds it, or takes the lease if it has expired. Returns
-- whether p_node is now the leader.
create or replace function elect(p_node bigint, p_lease double precision) returns boolean
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    lease interval := make_interval(secs => p_lease);
begin
    -- Followers only read, and lock nothing.
    if exists (select from leader where node <> p_node and still_leads(leader, lease)) then
        return false;
    end if;
    insert into leader (node, expires_at)
    values (p_node, clock_timestamp() + lease)
    on conflict (only_row) do update set node = excluded.node, expires_at = excluded.expires_at
    where leader.node = excluded.node or not still_leads(leader, lease);
    return found;
end
$$;

-- Ends the registrations whose lease has expired. After an outage every node gets one whole lease
-- to reconnect: the leader's own heartbeat must have been steady for that long. The database checks
-- this condition itself, so it does not matter how long the call was delayed.
create or replace function expire_nodes(p_leader bigint) returns setof text
language plpgsql
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    expired nodes;
    assumed constant text := current_setting('role');
    acting text;
begin
    -- Times in the future were written while the clock was ahead. They count from now instead.
    update nodes
    set expires_at = least(expires_at, clock_timestamp() + lease),
        steady_since = least(steady_since, clock_timestamp()),
        started_at = least(started_at, clock_timestamp())
    where greatest(expires_at - lease, steady_since, started_at) > clock_timestamp();

    for expired in
        delete from nodes
        where expires_at < now()
          and now() - lease >= (
              select steady_since from nodes node where id = p_leader and is_beating(node)
          )
          and now() - pg_postmaster_start_time() not between '0' and lease
        returning *
    loop
        -- A frozen node keeps its locks, so end its sessions. Idle backends are spared: they hold
        -- no locks, and may belong to a pooler. A session belongs to the role that logged in, so a
        -- node that has assumed another role may have to act as that one.
        foreach acting in array array[assumed, 'none'] loop
            begin
                perform set_config('role', acting, true);
                perform pg_terminate_backend(pid) from pg_stat_activity
                where application_name = 'stepwell node ' || expired.id
                  and state is distinct from 'idle';
                perform set_config('role', assumed, true);
                exit;
            exception when insufficient_privilege then
                continue when acting <> 'none';
                raise warning
                    'stepwell: cannot end the sessions of node %: nodes must share a role',
                    expired.name;
                exit;
            end;
        end loop;
        return next expired.name;
    end loop;
    if found then
        perform review_all_limits();
    end if;
end
$$;
