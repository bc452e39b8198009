import pytest

from tests.examples.test_examples import EXAMPLES, python, sql

__all__ = ["sql"]

OUTPUTS = {
    "workflow.py": ["the site has 10 words", "completed {'completed': 6}"],
    "sequence.py": ["posted 500", "account:7 is halted, with 1 waiting", "posted -200"],
    "signal_wait.py": ["shipped for 1200 cents", "dropped"],
}


@pytest.mark.parametrize("name", OUTPUTS)
@pytest.mark.slow
def test_the_example_runs(sql, tmp_path, name):
    output = python("-W", "error", EXAMPLES / name, cwd=tmp_path, DATABASE_URL=sql.url)
    assert output.splitlines() == OUTPUTS[name]
