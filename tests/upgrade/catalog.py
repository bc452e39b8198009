"""What PostgreSQL's catalog says of stepwell's schema."""

from tests.support.sql import Sql

# History's partitions are named after their times, so no two databases have the same.
RELATIONS = r"""
    with relations as (
        select c.* from pg_class c left join pg_index i on i.indexrelid = c.oid
        join pg_class owner on owner.oid = coalesce(i.indrelid, c.oid)
        where c.relnamespace = 'stepwell'::regnamespace
          and owner.relname !~ '^finished_jobs_\d+_\d+$'
    )
"""

QUERIES = {
    "relation": """
        select relname, relkind, relpersistence, relreplident, relrowsecurity,
               pg_get_partkeydef(oid), pg_get_expr(relpartbound, oid),
               array(select inhparent::regclass::text from pg_inherits where inhrelid = r.oid)
        from relations r
    """,
    "options": """
        select r.relname, array(select unnest(r.reloptions) order by 1),
               array(select unnest(toast.reloptions) order by 1)
        from relations r left join pg_class toast on toast.oid = r.reltoastrelid
    """,
    # Also the attributes of composite types. A dropped column leaves a gap in attnum.
    "column": """
        select relname || '.' || attname, rank() over (partition by r.oid order by attnum),
               format_type(atttypid, atttypmod), attnotnull, pg_get_expr(adbin, adrelid),
               attidentity, attgenerated, attcollation::regcollation::text, attstorage,
               attcompression, attstattarget, attoptions
        from relations r join pg_attribute on attrelid = r.oid
        left join pg_attrdef on (adrelid, adnum) = (attrelid, attnum)
        where attnum > 0 and not attisdropped and relkind not in ('i', 'I', 'S')
    """,
    "index": """
        select relname, pg_get_indexdef(oid), indisvalid, indisreplident
        from relations join pg_index on indexrelid = oid
    """,
    "constraint": """
        select relname || '.' || conname, pg_get_constraintdef(c.oid)
        from relations r join pg_constraint c on conrelid = r.oid
    """,
    "trigger": """
        select relname || '.' || tgname, pg_get_triggerdef(t.oid), tgenabled
        from relations r join pg_trigger t on tgrelid = r.oid where not tgisinternal
    """,
    "sequence": """
        select relname, seqtypid::regtype::text, seqstart, seqincrement, seqmin, seqmax, seqcache,
               seqcycle, array(
                   select pg_describe_object(refclassid, refobjid, refobjsubid) from pg_depend
                   where (classid, objid) = ('pg_class'::regclass, r.oid) order by 1
               )
        from relations r join pg_sequence on seqrelid = r.oid
    """,
    "view": "select relname, pg_get_viewdef(oid) from relations where relkind in ('v', 'm')",
    "type": """
        select typname, typtype, format_type(typbasetype, typtypmod), typnotnull, typdefault,
               array(select enumlabel from pg_enum where enumtypid = t.oid order by enumsortorder),
               array(select pg_get_constraintdef(oid) from pg_constraint
                     where contypid = t.oid order by 1)
        from pg_type t
        where typnamespace = 'stepwell'::regnamespace and typrelid = 0 and typelem = 0
    """,
    "routine": """
        select oid::regprocedure::text,
               case when prokind <> 'a' then pg_get_functiondef(oid) end
        from pg_proc where pronamespace = 'stepwell'::regnamespace
    """,
}


def catalog(url):
    """Each object's description, under its kind and name."""
    with Sql(url, "stepwell") as sql:
        return {
            f"{kind} {name}": description
            for kind, query in QUERIES.items()
            for name, *description in sql(RELATIONS + query)
        }


def differences(one, other):
    names = sorted(one.keys() | other.keys())
    return {
        name: (one.get(name), other.get(name)) for name in names if one.get(name) != other.get(name)
    }
