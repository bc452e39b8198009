import pytest

from tests.upgrade.releases import TODAY, Release, Version

pytestmark = pytest.mark.slow


def test_a_releases_process_imports_that_release(release, tmp_path):
    program = tmp_path / "where.py"
    program.write_text("import stepwell.agents; print(stepwell.agents.__file__)")
    assert release.run("", program).startswith(str(release.source))
    assert TODAY.run("", program).startswith(str(TODAY.source))


def test_a_process_that_imports_another_stepwell_fails(tmp_path):
    with pytest.raises(AssertionError, match="stepwell was imported from"):
        Version(tmp_path).stepwell("", "--help")


@pytest.mark.parametrize(("ci", "outcome"), [("", pytest.skip), ("true", pytest.fail)])
def test_a_missing_commit_is_skipped_except_in_ci(monkeypatch, tmp_path, ci, outcome):
    monkeypatch.setenv("CI", ci)
    either = (pytest.skip.Exception, pytest.fail.Exception)
    with pytest.raises(either, match="lacks the released commit 0000000") as raised:
        Release("0000000", tmp_path)
    assert raised.type is outcome.Exception
