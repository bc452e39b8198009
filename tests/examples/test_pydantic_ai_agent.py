import pytest

from tests.examples.test_examples import EXAMPLES, python, sql

__all__ = ["sql"]


@pytest.mark.slow
def test_the_agent_retries_waits_for_approval_and_enqueues_one_receipt(sql, tmp_path):
    example = EXAMPLES / "pydantic_ai_agent.py"
    output = python("-W", "error", example, cwd=tmp_path, DATABASE_URL=sql.url)
    assert output.splitlines() == [
        "price_of: An order's number is like A-1.",
        "price_of: 1900",
        "approving refund {'order': 'A-7', 'cents': 1900}",
        "refund: refunded",
        "final_result: Final result processed.",
        "Outcome(order='A-7', refunded_cents=1900)",
    ]
    receipts = sql.column("select args from stepwell.jobs where worker like '%%send_receipt'")
    assert receipts == [{"order": "A-7", "cents": 1900}]
    tools = "select worker from stepwell.jobs where worker like 'refunds.tool.%%' order by id"
    assert [each.rpartition(".")[2] for each in sql.column(tools)] == [
        *("price_of", "price_of", "refund", "final_result")
    ]
