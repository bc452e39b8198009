"""Tools for testing programs that use stepwell."""

from stepwell.testing.agents.perform import PerformOptions
from stepwell.testing.clearing import clear
from stepwell.testing.expectation import Filters
from stepwell.testing.outcomes import Attempted, Drained, Outcome
from stepwell.testing.sandbox import Sandbox
from stepwell.testing.scripted_model import Script, ScriptedModel
from stepwell.testing.scripted_server import ScriptedServer

__all__ = [
    "Attempted",
    "Drained",
    "Filters",
    "Outcome",
    "PerformOptions",
    "Sandbox",
    "Script",
    "ScriptedModel",
    "ScriptedServer",
    "clear",
]
