"""The integration is optional, and uses only what any user could."""

import ast
import importlib
import subprocess
import sys
from pathlib import Path

import stepwell

WITHOUT_THE_EXTRA = """
import sys
sys.modules.update(pydantic_ai=None, pydantic_graph=None)
import stepwell.agents, stepwell.cli, stepwell.testing, stepwell.web
stepwell.agents.Agent(stepwell.App(), "support", model="openai:NAME")
try:
    import stepwell.pydantic_ai
except stepwell.ConfigError as error:
    print(error)
"""


def test_the_core_works_without_the_extra_and_the_integration_says_what_it_needs():
    done = subprocess.run([sys.executable, "-c", WITHOUT_THE_EXTRA], capture_output=True, text=True)
    assert done.stderr == ""
    assert 'pip install "stepwell[pydantic-ai]"' in done.stdout


def test_the_integration_imports_only_public_names():
    imported = [
        (node.module, alias.name)
        for path in Path(stepwell.__file__).with_name("pydantic_ai").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ImportFrom) and not node.module.startswith("stepwell.pydantic_ai")
        for alias in node.names
    ]
    ours = {name for module, name in imported if module.startswith("stepwell")}
    public = {*stepwell.__all__, *importlib.import_module("stepwell.agents").__all__, "agents"}
    assert "LoopTurn" in ours
    assert ours - public == set()
    assert [each for each in imported if "._" in ".".join(each)] == []
