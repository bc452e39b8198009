-- Reading arguments as Python would have written them, so that a job has one unique key and one
-- partition whichever program enqueues it. The stored arguments are never changed.

-- Returns seconds, or an interval as PostgreSQL writes it, in ISO 8601 as pydantic writes it. Returns
-- null for anything else, and for a year or more.
create or replace function as_duration(p_written text) returns text
language plpgsql immutable
as $$
declare
    parts numeric[] := regexp_match(
        p_written, '^(?:(?:([0-9]{1,3}) days? )?([0-9]{1,4}):([0-9]{2}):)?([0-9]{1,9}(?:\.[0-9]{1,6})?)$'
    );
    seconds numeric := coalesce(parts[1], 0) * 86400 + coalesce(parts[2] * 3600 + parts[3] * 60, 0)
        + parts[4];
begin
    return case when seconds = 0 then 'PT0S' when seconds < 365 * 86400 then rtrim(concat(
        'P', nullif(div(seconds, 86400), 0) || 'D', 'T', nullif(div(seconds % 86400, 3600), 0) || 'H',
        nullif(div(seconds % 3600, 60), 0) || 'M', nullif(trim_scale(seconds % 60), 0) || 'S'
    ), 'T') end;
end
$$;

-- Returns a value as Python writes it for a parameter of this shape (jobs/shapes.py): with the
-- defaults of its fields, and with one spelling for each number and time.
create or replace function in_shape(p_value jsonb, p_shape jsonb) returns jsonb
language plpgsql immutable
as $$
declare
    kind text := jsonb_typeof(p_value);
    written text := case when kind in ('number', 'string') then p_value #>> '{}' end;
    number numeric;
    parts text[];
begin
    if kind = 'object' and jsonb_typeof(p_shape) = 'object' then
        return coalesce(p_shape -> 'defaults', '{}') || p_value || (
            select coalesce(jsonb_object_agg(key, in_shape(value, shape)), '{}')
            from jsonb_each(p_value), coalesce(p_shape -> 'fields' -> key, p_shape -> 'each') shape
            where shape is not null
        );
    elsif kind = 'array' and jsonb_typeof(p_shape) = 'array' then
        return to_jsonb(array(
            select in_shape(item, p_shape -> 0) from jsonb_array_elements(p_value) item
        ));
    elsif p_shape in ('"integer"', '"number"') and written ~ '^-?[0-9]{1,99}(\.[0-9]{1,99})?$' then
        number := trim_scale(written::numeric);
        -- From 1e16 on, Python writes a float with an exponent, which leaves it no decimal places.
        if p_shape = '"number"' and abs(number) < 1e16 then
            number := number + 0.0;
        end if;
        return to_jsonb(number);
    elsif p_shape = '"decimal"' and kind = 'number' then
        return to_jsonb(written);
    elsif p_shape = '"uuid"' and kind = 'string' then
        return to_jsonb(regexp_replace(
            lower(written), '^(\w{8})(\w{4})(\w{4})(\w{4})(\w{12})$', '\1-\2-\3-\4-\5'
        ));
    elsif p_shape = '"duration"' then
        return coalesce(to_jsonb(as_duration(written)), p_value);
    elsif p_shape in ('"date-time"', '"time"') and kind = 'string' then
        parts := regexp_match(written, '^(?:(.{10})[T ])?(..:..:..)(\.[0-9]+)?(.*)$');
        return coalesce(to_jsonb(
            coalesce(parts[1] || 'T', '') || parts[2]
            || case when parts[3] ~ '[1-9]' then rpad(parts[3], 7, '0') else '' end
            || case parts[4] when '+00:00' then 'Z' else parts[4] end
        ), p_value);
    end if;
    return p_value;
end
$$;

-- Returns the names of the arguments that equal their parameter's default, or null if none does. A
-- default may be a secret, so only its hash is published, by `digest` in jobs/definition.py.
create or replace function equal_to_defaults(p_args jsonb, p_digests jsonb) returns jsonb
language sql immutable
begin atomic
    select jsonb_agg(key) from jsonb_each(p_args)
    where p_digests ? key and p_digests ->> key = encode(sha256(convert_to(case jsonb_typeof(value)
        when 'string' then '"' || (value #>> '{}')
        when 'number' then trim_scale(value::numeric)::text
        else value::text
    end, 'UTF8')), 'hex');
end;

-- Returns the partition that a worker's partition_by gives these arguments, spelt as by Python's
-- str, or null if it gives none.
create or replace function partition_by_argument(p_args jsonb, p_definition jsonb) returns text
language plpgsql immutable
as $$
declare
    value jsonb := p_args -> (p_definition ->> 'partition_by');
begin
    return case when value is null then p_definition ->> 'partition_default'
                when jsonb_typeof(value) = 'boolean' then initcap(value::text)
                else value #>> '{}' end;
end
$$;
