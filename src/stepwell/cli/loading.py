"""Finds the object that MODULE:NAME or FILE.py:NAME names, from the current folder."""

import importlib
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import TypeVar

import stepwell
from stepwell.errors import ConfigError
from stepwell.runtime.app import App, core_of
from stepwell.runtime.isolation import program
from stepwell.runtime.registry import Registry

T = TypeVar("T")

_NOT_THE_USERS = (
    "<",
    str(Path(stepwell.__file__).parent),
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
)


def load(target: str, kind: type[T]) -> T:
    source, _, name = target.rpartition(":")
    if not (source and name.isidentifier()):
        word = kind.__name__.lower()
        raise ConfigError(
            f'"{target}" is not MODULE:{word.upper()}: write shop.jobs:{word} or '
            f"shop/jobs.py:{word}"
        )
    module = _import(source)
    program.entry_modules[:] = [module.__name__]
    with importing(target):  # A module may have a `__getattr__`.
        found = getattr(module, name, _MISSING)
    if isinstance(found, kind):
        return found
    problem = (
        f'{source} has no "{name}"'
        if found is _MISSING
        else f"{target} is of type {type(found).__name__}, not {kind.__name__}"
    )
    fitting = [f"{source}:{key}" for key, value in vars(module).items() if isinstance(value, kind)]
    advice = f"try {' or '.join(fitting)}" if fitting else f"it defines no {kind.__name__}"
    raise ConfigError(f"{problem}: {advice}")


def load_workers(app: App, target: str) -> Registry:
    with importing(f"the imports= of {target}"):
        core_of(app).load_imports()
    if not core_of(app).registry.names:
        raise ConfigError(f"{target} has no workers: list their modules in App(imports=[...])")
    return core_of(app).registry


@contextmanager
def importing(what: str) -> Iterator[None]:
    """Reports a failure in the user's code, with the last line of that code in the traceback."""
    try:
        yield
    except (Exception, SystemExit) as error:
        text = error.msg if isinstance(error, SyntaxError) else str(error)
        summary = ": ".join(filter(None, (type(error).__name__, text)))
        raise ConfigError(f"cannot import {what}: {_place(error)}{summary}") from error


_MISSING = object()


def _import(source: str) -> ModuleType:
    is_file = source.endswith(".py") or "/" in source
    folder, name = _locate(Path(source)) if is_file else (Path.cwd(), source)
    sys.path[:0] = dict.fromkeys((str(folder), str(Path.cwd())))
    with importing(source):
        module = _import_if_there(name)
    if module is None:
        raise ConfigError(f'there is no module "{name}" in {folder}, nor an installed one')
    if is_file and not Path(source).samefile(getattr(module, "__file__", None) or folder):
        raise ConfigError(f'{source} has the name of another module, "{name}": rename the file')
    return module


def _import_if_there(name: str) -> ModuleType | None:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            return None
        raise


def _locate(file: Path) -> tuple[Path, str]:
    """Returns the folder to import a file from, and its dotted name, so that it loads only once."""
    if not (file.suffix == ".py" and file.is_file()):
        raise ConfigError(f'there is no Python file "{file}"')
    path = file.resolve().with_suffix("")
    folder = next(parent for parent in path.parents if not (parent / "__init__.py").exists())
    return folder, ".".join(path.relative_to(folder).parts).removesuffix(".__init__")


def _place(error: BaseException) -> str:
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno))
    for file, line in reversed(places):
        if not file.startswith(_NOT_THE_USERS):
            return f"{file.removeprefix(f'{Path.cwd()}/')}, line {line}: "
    return ""
