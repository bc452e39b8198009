import pytest

from tests.examples.test_examples import EXAMPLES, python


@pytest.mark.slow
def test_the_endless_pattern_is_killed_and_the_next_job_runs(tmp_path):
    endless, quick = python("-W", "error", EXAMPLES / "isolation.py", cwd=tmp_path).splitlines()
    assert endless.startswith("(a+)+$ TimeoutError")
    assert quick == "a+! True"
