"""What must be true when the demo ends."""

from typing import NamedTuple

from stepwell.cli.demo.crash import CrashReport, Kill
from stepwell.telemetry import names
from stepwell.testing.collector import CollectedSpan


class DemoCheck(NamedTuple):
    holds: bool
    claim: str


def checks_of(
    kill: Kill | None, report: CrashReport, spans: list[CollectedSpan], *, scripted: bool
) -> list[DemoCheck]:
    answers, refunds = report.answers, report.refunds
    answered = sum(isinstance(each.answer, str) for each in answers)
    results = sum(each.tool_results for each in answers)
    traces = [span.trace_id for span in spans if span.name.startswith("invoke_agent")]
    traced = {span.trace_id for span in spans if span.attributes.get(names.OUTCOME) == "completed"}
    held = kill.calls_held if kill else 0
    return [
        # A real model may fail a run, through no fault of the queue's.
        DemoCheck(
            answered == len(answers) or not scripted,
            f"{len(answers)} runs ended, {answered} with an answer",
        ),
        DemoCheck(
            0 < held <= len(report.rescues),
            f"{len(report.rescues)} of {held} interrupted tool calls rescued"
            if kill
            else "no worker was killed, since the model never called the tool",
        ),
        DemoCheck(
            refunds.rows == refunds.calls == results,
            f"each refund written once: {refunds.rows} rows for {results} calls, "
            f"{refunds.inserted - refunds.rows} more rolled back",
        ),
        DemoCheck(
            len(traces) == len(answers) and set(traces) == traced,
            f"one trace per run: {len(traces)} traces hold every completed step",
        ),
    ]
