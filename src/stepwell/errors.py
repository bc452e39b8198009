"""The errors that stepwell raises. Each message says what happened and what to do."""


class StepwellError(Exception):
    """The base of every error below, and of `ModelError` and `RunFailed`."""

    retryable = True
    """If False, a job that raises this is discarded at once."""


class ConfigError(StepwellError, ValueError):
    """A setting or a definition is wrong or missing."""


class InvalidInput(StepwellError, ValueError, TypeError):
    """An argument, an option or a message was refused, and nothing was stored."""


class NotFound(StepwellError, LookupError):
    """A job, workflow, run or other record does not exist: it never did, or has been pruned."""


class DatabaseUnavailable(StepwellError, ConnectionError):
    """PostgreSQL could not be reached, or did not answer in time."""


class SchemaError(StepwellError):
    """The schema is missing, or at a version that this release cannot use."""


class ClaimLost(StepwellError):
    """The job was cancelled or passed to another node, so this attempt can change nothing."""


class ResultNotStored(StepwellError):
    """A job completed, but its result could not be stored, and so cannot be read."""

    retryable = False


class ProcessDied(StepwellError):
    """An isolated job's process ended in the middle of the attempt."""


class ResourceError(StepwellError):
    """A resource failed to open, or was asked for where it is not open."""
