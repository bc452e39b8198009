-- Attachments: calls to SQL functions that a job attaches to its outcome. They run in the commit
-- that completes the job.

create or replace function is_attachment_answer(p_answer jsonb) returns boolean
language sql immutable
return case when jsonb_typeof(p_answer) = 'object' then
    p_answer - '{refused, replies, jobs, complete_jobs}'::text[] = '{}'
    and coalesce(jsonb_typeof(p_answer -> 'refused'), 'null') in ('array', 'null')
    and coalesce(jsonb_typeof(p_answer -> 'replies'), 'null') in ('object', 'null')
    and coalesce(jsonb_typeof(p_answer -> 'jobs'), 'null') in ('array', 'null')
else coalesce(p_answer, 'null') = 'null' end;

-- Calls each function in p_attached once, with its payloads keyed by job id. A function returns
-- null or one object, and not rows, because a query over its rows would be planned again at every
-- call.
create or replace function apply_attachments(
    p_attached jsonb, p_lost bigint[], out replies jsonb, out jobs jsonb, out refused bigint[]
)
language plpgsql
as $$
declare
    function_name text;
    payloads jsonb;
    answer jsonb;
begin
    replies := '{}';
    jobs := '[]';
    for i in 0..jsonb_array_length(p_attached) - 1 loop
        payloads := p_attached #> array[i::text, 'payloads'];
        if p_lost is not null then
            payloads := payloads - p_lost::text[];
            continue when payloads = '{}';
        end if;
        function_name := p_attached #>> array[i::text, 'function'];
        execute format('select %I($1)', function_name) into strict answer using payloads;
        if not is_attachment_answer(answer) then
            raise invalid_parameter_value using message = format(
                '%s must return null, or an object with only "refused" (a list), '
                '"replies" (an object) and "jobs" (a list)', function_name
            );
        end if;
        replies := replies || coalesce(nullif(answer -> 'replies', 'null'), '{}');
        -- stepwell's own functions return jobs that have all their options already.
        jobs := jobs || coalesce(nullif(answer -> 'complete_jobs', 'null'), '[]');
        if answer @? 'strict $.jobs[0]' then
            jobs := jobs || (
                select jsonb_agg(by_name(job)) from jsonb_array_elements(answer -> 'jobs') job
            );
        end if;
        if answer @? 'strict $.refused[0]' then
            refused := refused || array(
                select id::bigint from jsonb_array_elements_text(answer -> 'refused') id
                where payloads ? id
            );
        end if;
    end loop;
end
$$;
