-- The parts of a request for submit_runs, as SQL makes them. Each is written exactly as Python
-- writes it, so that a request that is repeated from the other side is recognised.

create or replace function refuse_argument(p_problem text) returns void
language plpgsql
as $$
begin
    raise invalid_parameter_value using message = 'stepwell: ' || p_problem;
end
$$;

-- Refuses what `name` in queue/checks.py refuses, since Python could not use such an id. The class
-- has Unicode's control, format and private characters, and its separators apart from the space.
create or replace function check_name(p_what text, p_name text, p_longest integer) returns void
language sql
return case when (length(p_name) between 1 and p_longest and p_name collate "C" !~ (
    $$[\u0001-\u001f\u007f-\u00a0\u00ad\u0600-\u0605\u061c\u06dd\u070f\u0890\u0891\u08e2\u1680$$ ||
    $$\u180e\u2000-\u200f\u2028-\u202f\u205f-\u206f\u3000\ue000-\uf8ff\ufeff\ufff9-\ufffb$$ ||
    $$\U000110bd\U000110cd\U00013430-\U0001343f\U0001bca0-\U0001bca3\U0001d173-\U0001d17a$$ ||
    $$\U000e0001\U000e0020-\U000e007f\U000f0000-\U0010ffff]$$
)) is not true then refuse_argument(format(
    '%s must be 1 to %s printable characters', p_what, p_longest
)) end;

-- `digest` in ids.py.
create or replace function id_digest(p_text text) returns text
language sql stable
return left(encode(sha256(convert_to(p_text, 'UTF8')), 'hex'), 32);

create or replace function new_conversation_id(p_agent text, p_key text) returns text
language sql
return coalesce(id_digest(p_agent || chr(10) || p_key)::uuid, gen_random_uuid())::text;

-- `scoped` in ids.py.
create or replace function scoped_id(p_shared text, p_partition text, p_owner text) returns text
language sql stable
return id_digest(concat(p_shared, chr(10), p_partition, chr(10), p_owner))::uuid::text;

create or replace function new_run_id(p_conversation text, p_key text) returns text
language sql
return p_conversation || '.' || left(id_digest(coalesce(p_key, gen_random_uuid()::text)), 16);

-- The stored form of a user's message. asked_at relies on how it begins.
create or replace function user_message(p_text text) returns text
language sql stable
return '{"role":"user"' || coalesce(',"text":' || to_json(nullif(p_text, ''))::text, '') || '}';

-- A JSON string in ASCII, as Python's json.dumps writes it.
create or replace function ascii_json(p_text text) returns text
language sql stable
return case when p_text collate "C" !~ $$[^\u0001-~]$$ then to_json(p_text)::text else
    array_to_string(array(
        select case when code < 127 then letter
                    when code < 65536 then $$\u$$ || lpad(to_hex(code), 4, '0')
                    else $$\u$$ || to_hex(55296 + (code - 65536) / 1024)
                      || $$\u$$ || to_hex(56320 + code % 1024) end
        from (select letter, ascii(letter) from string_to_table(to_json(p_text)::text, null) letter)
            letters (letter, code)
    ), '')
end;

-- A number from 0 up, as Python writes a normalized Decimal: 1.5, 1E+3 or 2.5E-7.
create or replace function decimal_text(p_number numeric) returns text
language plpgsql immutable
as $$
declare
    plain text := trim_scale(p_number);
    significant text := ltrim(replace(plain, '.', ''), '0');
    exponent integer := length(significant) - 1 - min_scale(p_number);
    digits text := rtrim(significant, '0');
begin
    if p_number = 0 or (digits = significant and exponent >= -6) then
        return plain;
    end if;
    return concat(
        left(digits, 1), '.' || nullif(substr(digits, 2), ''),
        case when exponent > 0 then 'E+' else 'E' end, exponent
    );
end
$$;

-- `fingerprint` in client/repeats.py. p_limits is from budget_limits.
create or replace function fingerprint_of(p_text text, p_limits jsonb) returns jsonb
language sql stable
return jsonb_build_object(
    'message', id_digest('["user", ' || ascii_json(p_text) || ', []]'),
    'budget', case when p_limits is not null then (
        select coalesce(jsonb_object_agg(key, decimal_text(value::numeric)), '{}')
        from jsonb_each(p_limits)
    ) end
);

-- Checks a budget as `Budget` does, and returns its limits as numbers. A time is given in seconds,
-- or as the text of an interval.
create or replace function budget_limits(p_budget jsonb) returns jsonb
language plpgsql strict
as $$
declare
    limits jsonb := '{}';
    name text;
    given jsonb;
    amount numeric;
    most bigint;
begin
    if jsonb_typeof(p_budget) <> 'object' then
        perform refuse_argument('budget must be a JSON object, such as {"dollars": 1}');
    end if;
    for name, given in select * from jsonb_each(p_budget) loop
        if name not in ('tokens', 'dollars', 'turns', 'time') then
            perform refuse_argument(format(
                'a budget has no "%s": choose from dollars, time, tokens, turns', left(name, 60)
            ));
        end if;
        continue when given = 'null';
        amount := case when jsonb_typeof(given) = 'number' then trim_scale(given::numeric) end;
        if name = 'time' and jsonb_typeof(given) = 'string' then
            begin
                amount := extract(epoch from (given #>> '{}')::interval);
            exception when data_exception then
                amount := null;
            end;
        end if;
        most := case name when 'tokens' then 9007199254740992 when 'turns' then 2147483647
                          when 'time' then 3153600000 end;
        if (amount between 0 and coalesce(most, amount)) is not true
            or name in ('tokens', 'turns') and amount <> trunc(amount)
        then
            perform refuse_argument(format('a budget''s %s must be %s', name, case name
                when 'dollars' then 'a number from 0 up'
                when 'time' then 'seconds or an interval, from 0 to 100 years'
                else 'a whole number from 0 to ' || most
            end));
        end if;
        limits := limits || jsonb_build_object(name, amount);
    end loop;
    return limits;
end
$$;

-- The `budget` of a run that has no parent, as `write_accounts` in budgets/budget.py writes it.
-- p_default is the agent's published account, which is null if its runs have none.
create or replace function own_accounts(p_run text, p_limits jsonb, p_default jsonb) returns text
language sql stable
return case when p_limits is null then
    jsonb_set(p_default, '{0,run}', to_jsonb(p_run))
else
    jsonb_build_array(jsonb_build_object(
        'run', p_run, 'max_tokens', p_limits -> 'tokens', 'max_dollars', p_limits ->> 'dollars',
        'max_turns', p_limits -> 'turns', 'max_seconds', p_limits -> 'time'
    ))
end::text;
