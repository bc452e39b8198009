"""The functions and views in each layer's `sql` folder, and the statement that installs them."""

import hashlib
import re
from importlib.resources import files

from stepwell.queue.db.source_files import source_files
from stepwell.queue.db.statement import dollar_quoted

_SIGNATURE = "proname || '(' || coalesce(array_to_string(proargnames, ','), '') || ')'"

# A function is replaced in place where PostgreSQL allows it, because that keeps its grants, the
# objects that depend on it, and the calls that are under way. Each replacement writes a new row
# version, so a function whose xmin is unchanged afterwards is one that this release lacks.
_INSTALL = f"""\
declare
    home constant oid := (select oid from pg_namespace where nspname = current_schema());
    versions_before constant jsonb := (
        select coalesce(jsonb_object_agg(oid, xmin::text), '{{}}') from pg_proc
        where pronamespace = home
    );
    ours constant oid[] := array(
        select oid from pg_proc
        where pronamespace = home and {_SIGNATURE} in (select signature from installed_functions)
    );
    definition text;
    function_name text;
    in_the_way oid;
    taken text;
    retired text;
begin
    foreach definition in array array[DEFINITIONS] loop
        begin
            execute definition;
        exception when invalid_function_definition then
            -- Its parameters' names or its result have changed. The old function moves aside, and
            -- is dropped below, when nothing of ours depends on it any more.
            function_name := substring(definition from '(?n)^create or replace function (\\w+)');
            select oid into in_the_way from pg_proc
            where pronamespace = home and proname = function_name
            order by oid = any(ours) desc;
            if not found then
                raise;
            elsif in_the_way <> all(ours) then
                taken := function_name;
                exit;
            end if;
            execute format(
                'alter function %s rename to retired_%s', in_the_way::regprocedure, in_the_way
            );
            execute definition;
        end;
    end loop;

    select coalesce(taken, min(proname::text)) into taken from pg_proc
    where pronamespace = home and oid <> all(ours) and versions_before ->> oid::text <> xmin::text;
    if taken is not null then
        raise duplicate_function using message = format(
            'stepwell: this release needs the name of your function %I.%I: rename yours',
            current_schema(), taken
        );
    end if;

    select string_agg(oid::regprocedure::text, ', ') into retired from pg_proc
    where oid = any(ours)
      and (versions_before ->> oid::text = xmin::text or proname = 'retired_' || oid);
    if retired is not null then
        execute 'drop routine ' || retired;
    end if;

    delete from installed_functions;
    insert into installed_functions (signature)
    select {_SIGNATURE} from pg_proc
    where pronamespace = home and (oid = any(ours) or not versions_before ? oid::text);
end"""


def definitions() -> list[str]:
    """Return each function and view with the comment above it, in the order of installation."""
    return [
        definition
        for file in source_files("sql")
        for definition in re.split(r"\n\n(?=(?:--.*\n)*create or replace )", file.text.strip())
    ]


def digest() -> str:
    """A hash of the definitions, which `revisions.txt` records for each revision."""
    return hashlib.sha256("\n".join(definitions()).encode()).hexdigest()[:16]


def revisions() -> list[str]:
    """The digest of each revision so far. A revision's number is its place in this list, from 1."""
    lines = (files(__package__) / "revisions.txt").read_text("utf-8").splitlines()
    return [line for line in lines if line and not line.startswith("#")]


def installation(wanted: list[str]) -> str:
    """One statement that installs these definitions and drops stepwell's other functions."""
    listed = ",\n\n".join(dollar_quoted(f"\n{definition}\n", "sql") for definition in wanted)
    body = _INSTALL.replace("DEFINITIONS", f"\n{listed}\n    ")
    return "do " + dollar_quoted(f"\n{body}\n", "functions") + ";\n"
