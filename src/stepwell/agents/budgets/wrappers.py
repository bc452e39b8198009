"""Tells a user's class that wraps other models from one that calls a provider by itself."""

import gc
import inspect
from collections import deque
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, ModuleType

from stepwell.agents.models.tracing import SelfTraced

_MOST_OBJECTS = 2000


def refers_to_a_model(model: object) -> bool:
    """Whether the object, or the code of its class, leads to a built-in model or its class.

    This is only a guess, which decides whether a class with no price is worth calling.
    """
    waiting, seen = deque([model]), {id(model): model}
    while waiting and len(seen) < _MOST_OBJECTS:
        for each in _referents(waiting.popleft()):
            if issubclass(each if isinstance(each, type) else type(each), SelfTraced):
                return True
            if id(each) not in seen:
                seen[id(each)] = each
                waiting.append(each)
    return False


def _referents(value: object) -> Iterable[object]:
    if isinstance(value, FunctionType):
        names = list(_names_in(value.__code__))
        found = [value.__globals__[name] for name in names if name in value.__globals__]
        modules = [vars(each) for each in found if inspect.ismodule(each)]
        found += [module[name] for module in modules for name in names if name in module]
        return [*found, *(value.__closure__ or ()), *(value.__defaults__ or ())]
    if isinstance(value, type):
        # Stepwell's other classes, such as Reply, are named by every model's code.
        is_ours = value.__module__.partition(".")[0] in ("stepwell", "builtins")
        return () if is_ours else [*vars(value).values(), *value.__bases__]
    return () if isinstance(value, ModuleType) else gc.get_referents(value)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
