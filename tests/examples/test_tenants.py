import pytest

from tests.examples.test_examples import EXAMPLES, python, sql

__all__ = ["sql"]


@pytest.mark.slow
def test_the_small_tenant_goes_early_and_corrections_fit_all_into_one_minute(sql, tmp_path):
    example = EXAMPLES / "tenants.py"
    lines = python("-W", "error", example, cwd=tmp_path, DATABASE_URL=sql.url).splitlines()
    assert len(lines) == 41
    assert "small: page 0" in lines[:3]
