"""Jobs in PostgreSQL: their types and the statements that change them. Nothing here runs tasks."""
