"""Finding the `Task` that a job names.

Whoever can enqueue a job chooses that name. So it yields nothing but a `Task`, and since an import
runs code too, it does not choose freely which module is imported.
"""

import sys
from contextlib import suppress
from importlib import import_module
from typing import Any

from django.apps import apps
from django.core import signing
from django.tasks import Task
from django.tasks.exceptions import InvalidTask

_SALT = "stepwell.django.tasks"


def import_permit(task: Task) -> str | None:
    """Return the signed name of the task's module, if a node needs that to import the module."""
    module = task.func.__module__
    return None if _is_in_an_app(module) else str(signing.Signer(salt=_SALT).sign(module))


def find_task(path: str, permit: object = None) -> Task:
    """Return the task whose `module_path` is `path`, or raise `InvalidTask`."""
    parts = path.split(".")
    if not all(parts) or "__main__" in parts:
        raise InvalidTask(f'"{path}" is no task: a task must be in a module that can be imported')
    module = ".".join(parts[:-1])
    if module in sys.modules or _is_in_an_app(module) or module == _permitted(permit):
        try:
            # This also waits while another thread is still importing the module.
            found: list[Any] = list(vars(import_module(module)).values())
        except Exception as error:
            raise InvalidTask(f'the module of task "{path}" cannot be imported: {error}') from error
        # The variable need not have the function's name, as in `send_later = task(send)`.
        for each in found:
            # `isinstance` would make a lazy object evaluate itself.
            if issubclass(type(each), Task) and each.module_path == path:
                return each
        raise InvalidTask(
            f'"{path}" is no task: apply @task to it at the top level of the module "{module}"'
        )
    raise InvalidTask(
        f'"{path}" is in no installed app, and was not enqueued by Django with this SECRET_KEY: '
        "import its module when Django starts"
    )


def _is_in_an_app(module: str) -> bool:
    return any(f"{module}.".startswith(f"{each.name}.") for each in apps.app_configs.values())


def _permitted(permit: object) -> str | None:
    if isinstance(permit, str):
        with suppress(signing.BadSignature):
            return str(signing.Signer(salt=_SALT).unsign(permit))
    return None
