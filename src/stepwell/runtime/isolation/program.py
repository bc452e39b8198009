"""Finding the modules that define a node's app, and importing them again in a runner.

A runner is a new interpreter. A fork would be quicker, but would inherit the locks that the node's
threads hold and the connections that the user's libraries have open.
"""

import importlib
import importlib.util
import os
import re
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing import spawn
from pathlib import Path
from types import ModuleType
from typing import Any, Protocol, cast

from stepwell.errors import ConfigError
from stepwell.runtime.client.enqueuer import Enqueuer
from stepwell.runtime.connections.database import Database
from stepwell.runtime.hooks import Hooks
from stepwell.runtime.registry import Registry
from stepwell.runtime.resources.resources import Resources

_MAIN = "__main__"
_MAIN_IN_CHILD = "__mp_main__"
_GUARD = re.compile(rb"""__name__.{1,12}['"]__main__['"]|['"]__main__['"].{1,12}__name__""")

entry_modules: list[str] = []
"""The modules that a command has loaded by name. A runner imports them before any other."""

is_importing = False
"""Whether this process is a runner that is importing its program."""


class AppParts(Protocol):
    @property
    def registry(self) -> Registry: ...
    @property
    def database(self) -> Database: ...
    @property
    def enqueuer(self) -> Enqueuer: ...
    @property
    def hooks(self) -> Hooks: ...
    @property
    def resources(self) -> Resources: ...


@dataclass(frozen=True)
class Program:
    app: tuple[str, str]
    """The module and the variable that hold the app."""
    modules: list[str]
    other_modules: list[str]
    """They hold the app too, and are imported only while something is missing."""
    files: dict[str, str | None]
    main_package: str | None
    django_databases: dict[str, str] | None
    """If Django is set up, each alias's database. Under test it is not the one in the settings."""
    argv: list[str]
    workers: list[str]
    chains: list[list[str]]
    """The names of the middleware and the resources, in the node's order."""


def refusal(workers: list[str], problem: str) -> ConfigError:
    return ConfigError(f'{", ".join(workers)} cannot have isolate="process": {problem}')


def describe(app: AppParts) -> Program:
    """In a node, say what a runner must import. Raises `ConfigError` if nothing could serve."""
    workers = [worker for worker in app.registry if worker.isolated]
    names = [worker.name for worker in workers]
    holders = _holders_of(app.registry)
    if not holders:
        raise refusal(
            names,
            "a child process must be able to import the App, so assign it to a variable at the "
            "top level of a module, and define the worker when that module is imported",
        )
    functions = [worker.function for worker in workers]
    functions += [each for chain in _chains(app) for each in chain]
    home = min(holders, key=lambda name: name == _MAIN)
    needed = [home, *(getattr(function, "__module__", None) or home for function in functions)]
    first = [name for name in entry_modules if name in holders]
    if _MAIN in needed or _MAIN in holders:
        if (problem := _why_main_cannot_be_imported()) is None:
            first.append(_MAIN)
        elif _MAIN in needed:
            raise refusal(names, problem)
    modules = [name for name in dict.fromkeys(first + needed) if name in sys.modules]
    others = [name for name in holders if name not in (*modules, _MAIN)]
    main = sys.modules[_MAIN].__spec__
    return Program(
        (home, holders[home]),
        modules,
        others,
        {name: getattr(sys.modules[name], "__file__", None) for name in modules + others},
        main.name if main and not main.name.endswith(_MAIN) else None,
        _django_databases(),
        sys.argv,
        names,
        [[_name_of(each) for each in chain] for chain in _chains(app)],
    )


def load(program: Program) -> AppParts:
    """In a runner, import the program. Raises `ConfigError` if that does not define all of it."""
    global is_importing
    sys.argv, is_importing = program.argv, True
    try:
        core = _import_app(program)
    except (Exception, SystemExit) as error:
        problem = f"a child process could not import the app: {type(error).__name__}: {error}"
        raise refusal(program.workers, problem) from error
    finally:
        is_importing = False
    advice = (
        "Define it when a module is imported, outside functions that only the node calls and "
        'outside if __name__ == "__main__", and list that module in App(imports=[...])'
    )
    if workers := _missing_workers(program, core):
        raise refusal(workers, f"a child process that imports the app does not get it. {advice}")
    if missing := _missing_from_chains(program, core):
        is_resource = missing[0] in program.chains[-1]
        what = f"the {'resource' if is_resource else 'middleware'} {missing[0]}"
        problem = f"a child process that imports the app does not get {what}"
        raise refusal(program.workers, f"{problem}. {advice}")
    for chain, names in zip(_chains(core), program.chains, strict=True):
        # The runner's order of imports may differ from the node's.
        unplaced = list(chain)
        chain[:] = [unplaced.pop([*map(_name_of, unplaced)].index(name)) for name in names]
    return core


def _holders_of(registry: Registry) -> dict[str, str]:
    """Return the modules that have the app in a variable, in the order of their import."""
    holders: dict[str, str] = {}
    for name, module in list(sys.modules.items()):
        if issubclass(type(module), ModuleType) and name != _MAIN_IN_CHILD:
            # Only types and dicts are looked at, since any other access could wake a lazy object.
            for variable, value in object.__getattribute__(module, "__dict__").copy().items():
                if _is_app(type(value)) and value._core.registry is registry:
                    holders.setdefault(name, variable)
    return holders


def _is_app(kind: type) -> bool:
    # This layer lies below `App`, and cannot import it.
    return issubclass(kind, sys.modules["stepwell"].App)


def _why_main_cannot_be_imported() -> str | None:
    file = getattr(sys.modules[_MAIN], "__file__", None)
    if file is None or not Path(file).is_file():
        return "a child process cannot import what is defined interactively: move it to a module"
    if not _GUARD.search(Path(file).read_bytes()):
        return (
            f"a child process imports {Path(file).name}, and would run all of it again: put the "
            'code that starts the node under if __name__ == "__main__"'
        )
    return None


def _django_databases() -> dict[str, str] | None:
    if not ("django.apps" in sys.modules and sys.modules["django.apps"].apps.ready):
        return None
    databases = importlib.import_module("django.db").connections.settings
    return {alias: settings["NAME"] for alias, settings in databases.items()}


def _set_up_django(databases: dict[str, str]) -> None:
    importlib.import_module("django").setup()
    connections = importlib.import_module("django.db").connections
    for alias, settings in connections.settings.items():
        if (name := databases.get(alias, settings["NAME"])) != settings["NAME"]:
            connections[alias].close()
            settings["NAME"] = name


def _import_app(program: Program) -> AppParts:
    if program.django_databases is not None and "DJANGO_SETTINGS_MODULE" in os.environ:
        _set_up_django(program.django_databases)
    for name in program.modules:
        _import(name, program)
    module, variable = program.app
    if (app := getattr(sys.modules[module], variable, None)) is None:
        raise ConfigError(f'"{variable}" is not assigned when {module} is imported')
    app._core.load_imports()
    core = cast("AppParts", app._core)
    for name in program.other_modules:
        if _missing_workers(program, core) or _missing_from_chains(program, core):
            _import(name, program)
    return core


def _import(name: str, program: Program) -> None:
    file = program.files[name]
    if name == _MAIN:
        package = program.main_package
        spawn.prepare(
            {"init_main_from_name": package} if package else {"init_main_from_path": file}
        )
        return
    try:
        importlib.import_module(name)
    except ModuleNotFoundError as error:
        # pytest, for one, loads modules from files that are not on the path.
        is_itself = f"{name}.".startswith(f"{error.name}.")
        spec = importlib.util.spec_from_file_location(name, file) if is_itself and file else None
        if spec is None or spec.loader is None:
            raise
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])


def _missing_workers(program: Program, core: AppParts) -> list[str]:
    found = {worker.name for worker in core.registry}
    return [name for name in program.workers if name not in found]


def _chains(app: AppParts) -> list[list[Any]]:
    """Return the app's own lists of what a runner must have in the same order as its node."""
    return [*app.hooks.middleware(), app.resources.sources]


def _missing_from_chains(program: Program, core: AppParts) -> list[str]:
    wanted = Counter(name for chain in program.chains for name in chain)
    return list(wanted - Counter(_name_of(each) for chain in _chains(core) for each in chain))


def _name_of(function: Callable[..., Any]) -> str:
    named = function if hasattr(function, "__qualname__") else type(function)
    return f"{named.__module__}.{named.__qualname__}".replace(_MAIN_IN_CHILD, _MAIN)
