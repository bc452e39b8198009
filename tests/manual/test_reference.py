"""reference.md has every public name, and nothing that does not exist."""

import importlib
import inspect
import re
import tomllib

import pytest

from stepwell import App
from tests.manual.pages import DOCS, ROOT

MODULES = [
    "stepwell",
    "stepwell.agents",
    "stepwell.display",
    "stepwell.pydantic_ai",
    "stepwell.testing",
    "stepwell.web",
]
_, *SECTIONS = re.split(r"^## ", (DOCS / "reference.md").read_text(), flags=re.MULTILINE)
SECTION = {title.strip("`"): text for title, text in (each.split("\n", 1) for each in SECTIONS)}


def rows(section):
    """Each name in a table's first column, with the attributes that the row gives it."""
    for first, rest in re.findall(r"^\| (`.*?) \|(.*)", SECTION[section], re.MULTILINE):
        for name in re.findall(r"`(.*?)`", first):
            yield name, set(re.findall(r"`\.(\w+)`", rest))


def has(kind, attribute):
    source = "".join(inspect.getsource(each) for each in kind.__mro__ if is_ours(each))
    return hasattr(kind, attribute) or re.search(rf"(self\.|^    ){attribute}\b", source, re.M)


def is_ours(kind):
    return kind.__module__.startswith("stepwell")


@pytest.mark.parametrize("name", MODULES)
def test_a_module_has_the_names_and_attributes_that_are_listed(name):
    module = importlib.import_module(name)
    listed = {each: attributes for each, attributes in rows(name) if not each.startswith("app")}
    assert set(listed) == set(module.__all__)
    for each, attributes in listed.items():
        assert {a for a in attributes if not has(getattr(module, each), a)} == set(), each


def test_the_apps_clients_have_just_the_calls_that_are_listed():
    app = App()
    for name, listed in rows("stepwell"):
        if name == "app":
            assert listed <= set(dir(App))
        elif name.startswith("app."):
            client = type(getattr(app, name.removeprefix("app.")))
            assert listed == {each.removesuffix("_sync") for each in dir(client) if each[0] != "_"}


def test_every_variable_is_listed():
    source = "".join(path.read_text() for path in (ROOT / "src").rglob("*.py"))
    read = set(re.findall(r'"(STEPWELL_(?!DEMO_)\w+)"', source))  # The demo sets its own.
    assert read == {name for name, _ in rows("Environment variables") if "STEPWELL_" in name}


def test_every_extra_is_listed():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert {name for name, _ in rows("Extras")} == set(project["optional-dependencies"])
