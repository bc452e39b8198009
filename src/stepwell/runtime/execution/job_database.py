"""The database of the job that is running, for code that is not handed the job or its app."""

from contextvars import ContextVar

from stepwell.runtime.connections.database import Database

job_database: ContextVar[Database | None] = ContextVar("stepwell.database", default=None)
