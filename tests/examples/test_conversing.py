import re

import pytest

from tests.examples.test_examples import EXAMPLES, python, sql

__all__ = ["sql"]

pytestmark = pytest.mark.slow


def output_of(name, sql, folder):
    return python("-W", "error", EXAMPLES / name, cwd=folder, DATABASE_URL=sql.url)


def test_streaming(sql, tmp_path):
    story, ending = output_of("streaming.py", sql, tmp_path).splitlines()
    assert re.fullmatch(r"Once upon a time( and then)* \[cancelled\]", story)
    assert ending == "They lived happily ever after. [completed]"


def test_approvals(sql, tmp_path):
    assert output_of("approvals.py", sql, tmp_path).splitlines() == [
        "Refunded 300 cents.",
        "Refunded 9000 cents.",
        "Not run: the call was denied: the parcel was delivered",
        "A late approval is superseded",
        "Very well.",
        "Three are left.",
    ]


def test_research(sql, tmp_path):
    assert output_of("research.py", sql, tmp_path).splitlines() == [
        "Round 1: 18 of 20 cite a source",
        "Round 2: 2 of 2 cite a source",
        "Report: All 20 kettles whistled.",
        "22 researchers, and 24 model calls on one budget",
    ]


def test_composition(sql, tmp_path):
    assert output_of("composition.py", sql, tmp_path).splitlines() == [
        "With too small a budget: failed (budget)",
        "Resumed: The researcher says: Two years.",
        "Handed off: Billing here.",
        "Later: Billing here.",
        "In the fork: The researcher says: Two years.",
    ]
