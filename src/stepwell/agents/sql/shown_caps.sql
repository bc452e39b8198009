-- The guard of a change that applies only to the cap that an operator was shown.

-- Sets the cap, or with a null p_amount removes it. Returns false, and does nothing, unless the cap is
-- as it was shown. A null p_shown_amount says that there was none.
create or replace function change_shown_cap(
    p_partition text, p_shown_amount numeric, p_shown_terms text[], p_amount numeric, p_unit text,
    p_per text, p_when_spent text, p_notify boolean
) returns boolean
language plpgsql
set search_path from current
as $$
declare
    cap caps;
begin
    perform lock_tally('change of cap ' || p_partition);
    select * into cap from caps where partition = p_partition;
    if cap.amount is distinct from p_shown_amount
       or found and array[cap.unit, cap.per, cap.when_spent] <> p_shown_terms
    then
        return false;
    elsif p_amount is null then
        perform remove_cap(p_partition, p_notify);
    else
        perform set_cap(p_partition, p_amount, p_unit, p_per, p_when_spent, p_notify);
    end if;
    return true;
end
$$;
