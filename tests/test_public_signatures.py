"""A program can name every type that the public API shows, and read about every method."""

import ast
import importlib
import inspect
import sys
import textwrap
from pathlib import Path
from typing import TypeVar

import pytest

import stepwell
from stepwell import App

PACKAGES = ("stepwell", "stepwell.agents", "stepwell.testing", "stepwell.web")
EXPORTED = {
    name: getattr(module, name)
    for module in map(importlib.import_module, PACKAGES)
    for name in module.__all__
}
DEFINITIONS = {
    name: each
    for name, each in EXPORTED.items()
    if inspect.isfunction(each)
    or (inspect.isclass(each) and each.__module__.startswith("stepwell"))
}
MADE_BY_STEPWELL = [
    "ChunkWorker",
    "Context",
    "Encryption",
    "Grant",
    "Job",
    "Jobs",
    "LoopCall",
    "LoopTurn",
    "Member",
    "Node",
    "Queues",
    "Rates",
    "Resource",
    "Schedules",
    "Sequences",
    "Signals",
    "Step",
    "Turn",
    "Worker",
    "Workflows",
]
"""Programs are handed these and never construct one."""
SHAPES_OF_TOOLS = {"Taking", "KeywordsOnly"}
"""These only tell a type checker which functions are tools. No value has them as its type."""


def top_level_names(path):
    for node in ast.parse(path.read_text()).body:
        match node:
            case ast.ClassDef(name=name) | ast.AnnAssign(target=ast.Name(id=name)):
                yield name
            case ast.Assign(targets=[ast.Name(id=name)], value=value):
                if not ast.unparse(value).startswith(("TypeVar(", "ParamSpec(")):
                    yield name


OURS = {
    name for path in Path(stepwell.__file__).parent.rglob("*.py") for name in top_level_names(path)
}


def public_members(definition):
    """Each public function and field, overloads and inherited ones too, with its module."""
    owners = definition.__mro__ if inspect.isclass(definition) else [definition]
    special = {"__call__"} if definition.__name__ in MADE_BY_STEPWELL else {"__call__", "__init__"}
    for owner in owners:
        if owner.__module__.startswith("stepwell"):
            (tree,) = ast.parse(textwrap.dedent(inspect.getsource(owner))).body
            nodes = tree.body if inspect.isclass(owner) else [tree]
            nodes += [inner for node in nodes if isinstance(node, ast.If) for inner in node.body]
            for node in nodes:
                match node:
                    case (
                        ast.FunctionDef(name=name)
                        | ast.AsyncFunctionDef(name=name)
                        | ast.AnnAssign(target=ast.Name(id=name))
                    ):
                        if not name.startswith("_") or name in special:
                            yield sys.modules[owner.__module__], name, node
            if "__init__" in vars(owner):
                special -= {"__init__"}


def type_names(annotation):
    for node in ast.walk(annotation):
        if isinstance(node, ast.Name | ast.Attribute):
            yield ast.unparse(node)


def annotations_of(node):
    if isinstance(node, ast.AnnAssign):
        found = [node.annotation]
    else:
        parameters = [each for each in ast.walk(node.args) if isinstance(each, ast.arg)]
        found = [node.returns, *(each.annotation for each in parameters if each.arg != "self")]
    for each in filter(None, found):
        yield ast.parse(each.value) if isinstance(each, ast.Constant) and each.value else each


@pytest.mark.parametrize("name", DEFINITIONS)
def test_every_type_in_a_public_signature_is_exported(name):
    unexported = {
        f"{member}: {written}"
        for module, member, node in public_members(DEFINITIONS[name])
        for annotation in annotations_of(node)
        for written in type_names(annotation)
        if (last := written.rpartition(".")[2]) in OURS - SHAPES_OF_TOOLS
        and (meant := eval(written, vars(module))) is not EXPORTED.get(last)
        and not isinstance(meant, TypeVar)
        and not (inspect.isclass(meant) and not meant.__module__.startswith("stepwell"))
    }
    assert unexported == set()


def test_an_app_shows_only_clients_whose_types_are_exported():
    shown = {name: value for name, value in vars(App()).items() if not name.startswith("_")}
    clients = "encryption jobs queues rates schedules sequences signals workflows"
    assert {name: type(value) for name, value in shown.items()} == {
        name: EXPORTED[name.title()] for name in clients.split()
    }


@pytest.mark.parametrize("name", DEFINITIONS)
def test_every_public_class_and_method_has_a_docstring(name):
    definition = DEFINITIONS[name]
    (tree,) = ast.parse(inspect.getsource(definition)).body
    lacking = [] if ast.get_docstring(tree) else [name]
    for member in dir(definition) if inspect.isclass(definition) else ():
        value = inspect.getattr_static(definition, member)
        function = next(
            (getattr(value, a) for a in ("fget", "func", "__func__") if hasattr(value, a)), value
        )
        if not member.startswith("_") and inspect.isfunction(function) and not function.__doc__:
            lacking.append(member)
    assert lacking == []
