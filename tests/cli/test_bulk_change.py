"""At a terminal, a change by filter says what it would reach, and reaches no more."""

import io
import sys

import pytest

from stepwell import Batch, InvalidInput
from stepwell.cli import bulk_change
from tests.queue.flows.by_hand import start
from tests.support.hand import completed, failed, work


@pytest.fixture
def answer(monkeypatch):
    """Puts a person at the terminal, who lets `meanwhile` happen before answering."""

    def answer(word, meanwhile=lambda: None):
        class Keyboard(io.StringIO):
            def readline(self):
                meanwhile()
                return f"{word}\n"

        monkeypatch.setattr(sys, "stdin", Keyboard())
        monkeypatch.setattr(bulk_change, "can_ask", lambda: True)

    return answer


def test_a_change_names_its_filter_and_counts_and_takes_only_those(run, answer, hand, sql):
    hand.enqueue(work(), work(), work(delay=3600))
    answer("")
    declined = run("jobs delete --worker work")
    assert 'delete the jobs that match worker "work": 1 scheduled, 2 available' in declined.err
    assert (declined.code, sum(sql.states().values())) == (4, 3)

    answer("y", lambda: (hand.claim(1), hand.enqueue(work())))
    accepted = run("jobs delete --worker work")
    assert (accepted.out, "left 1 job alone" in accepted.err) == ("deleted 2 jobs\n", True)
    assert sql.states() == {"executing": 1, "available": 1}

    answer("n")
    assert run("jobs delete --all --yes").out == "deleted 2 jobs\n"


def test_a_retry_offers_completed_jobs_only_if_their_state_is_named(run, answer, hand, sql):
    hand.enqueue(work(), work())
    first, second = hand.poll()
    hand.finish(completed(first), failed(second, "discarded"))
    answer("y")
    assert "retry 1 job?" in run("jobs retry --worker work").err
    assert sql.states() == {"completed": 1, "available": 1}
    assert run("jobs retry --state completed").out == "retried 1 job\n"


def test_a_step_that_is_still_needed_is_not_deleted_in_silence(run, app, hand):
    ref = start(hand, Batch([work()], on_success=work()))
    hand.finish(completed(*hand.poll()))
    assert "workflow needs it" in run("jobs delete", ref.job_ids[0]).complaint(4)
    with pytest.raises(InvalidInput, match="workflow needs it"):
        app.jobs.delete_sync(ref.job_ids[0])
