"""Stepwell's loggers, which go on working however late the application configures logging."""

import logging
import sys
from functools import cache
from typing import Any, cast

_CONFIG = "logging.config"


def get_logger(name: str = "stepwell") -> logging.Logger:
    """Return a logger that `disable_existing_loggers` does not disable.

    That setting is the default of `dictConfig` and `fileConfig`. It hits every library that was
    imported first, and so says nothing about stepwell. A level, a filter, `propagate`,
    `logging.disable` and the application's own `logger.disabled = True` all still hold.
    """
    logger = logging.getLogger(name)
    if not isinstance(logger, _Spared):
        logger.__class__ = _spared(cast(type, type(logger)))
    return logger


class _Spared(logging.Logger):
    def __setattr__(self, name: str, value: Any) -> None:
        # Only the caller tells the blanket setting from a deliberate one.
        if name == "disabled" and value and sys._getframe(1).f_globals.get("__name__") == _CONFIG:
            return
        super().__setattr__(name, value)


@cache
def _spared(kind: type) -> type:
    # The application may have chosen its own class with `setLoggerClass`.
    return type(kind.__name__, (_Spared, kind), {})
