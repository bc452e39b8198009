"""Looking for a text in every row of a schema."""

TABLES = """
    select relname from pg_class
    where relnamespace = current_schema()::regnamespace
      and relkind in ('r', 'p') and not relispartition
"""


def tables_holding(sql, text):
    holds = "select from {} stored where strpos(stored::text, %s) > 0 limit 1"
    return {table for table in sql.column(TABLES) if sql(holds.format(table), text)}
