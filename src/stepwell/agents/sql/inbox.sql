-- Finding open approvals by a filter. Their indexes are in listing.sql.

create or replace function copy_tenant_to_approval() returns trigger
language plpgsql
as $$
begin
    select options ->> 'partition', owner into new.partition, new.owner
    from conversations where id = new.conversation_id;
    return new;
end
$$;

create or replace trigger copy_tenant before insert on approvals
for each row execute function copy_tenant_to_approval();

-- The end of a query for the open approvals that meet a filter and were asked after p_after, oldest
-- first. See listing_query for the reason for `any`.
create or replace function inbox_query(p_filter jsonb, p_after bigint) returns text
language plpgsql stable
as $$
declare
    key constant text := case
        when p_filter ->> 'conversation_id' is not null then 'conversation_id'
        when p_filter ->> 'owner' is not null then 'owner'
        when p_filter ->> 'partition' is not null then 'partition'
    end;
begin
    return format(
        'from approvals approval where %s order by %s',
        concat_ws(
            ' and ',
            case when key = 'conversation_id' then 'decided_as is null' else $s$state = 'pending'$s$ end,
            key || format(' = any(%L)', array[p_filter ->> key]),
            'asked_as > ' || p_after,
            '(expires_at <= now()) is not true',
            'partition = ' || quote_literal((p_filter - coalesce(key, '')) ->> 'partition'),
            'owner = ' || quote_literal((p_filter - coalesce(key, '')) ->> 'owner'),
            'tool = ' || quote_literal(p_filter ->> 'tool'),
            'is_open_for(approval, ' || quote_literal(p_filter ->> 'agent') || ')'
        ),
        concat_ws(', ', key, 'asked_as')
    );
end
$$;

-- pending_approvals, for one tenant or owner.
create or replace function pending_approvals_of(
    p_partition text, p_owner text, p_conversation text, p_agent text, p_limit integer
)
returns setof text
language plpgsql stable
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
begin
    if p_conversation is null then
        return query execute format('select to_json(approval)::text %s limit $1', inbox_query(
            jsonb_build_object('partition', p_partition, 'owner', p_owner, 'agent', p_agent), 0
        )) using p_limit;
    elsif (select belongs_to(it, p_partition, p_owner) from conversations it where id = p_conversation)
    then
        return query select * from pending_approvals(p_conversation, p_agent, p_limit);
    else
        return next null;
    end if;
end
$$;

-- A page of open approvals, and one more. It also counts the oldest p_most that meet the filter, and
-- how many of those come before the page. `previous` is the p_after of the page before.
create or replace function inbox_page(
    p_filter jsonb, p_after bigint, p_limit integer, p_most integer,
    out page text[], out waiting integer, out earlier integer, out previous bigint
)
language plpgsql stable
set search_path from current
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    places bigint[];
begin
    execute format(
        'select array(select to_json(approval)::text %s limit $1 + 1)', inbox_query(p_filter, p_after)
    ) into page using p_limit;
    execute format(
        'select array(select asked_as %s limit $1)', inbox_query(p_filter, 0)
    ) into places using p_most;
    waiting := cardinality(places);
    earlier := (select count(*) from unnest(places) place where place <= p_after);
    if earlier between 1 and p_most - 1 then
        previous := coalesce(places[earlier - p_limit], 0);
    end if;
end
$$;
