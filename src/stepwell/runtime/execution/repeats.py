"""Outcomes for attempts whose transaction failed through no fault of the job."""

import logging
import random
from contextlib import suppress

import psycopg

from stepwell.errors import DatabaseUnavailable
from stepwell.queue.jobs import job_error
from stepwell.queue.lifecycle import claim as claims
from stepwell.queue.lifecycle.claim import Claim
from stepwell.queue.lifecycle.finish import Outcome
from stepwell.runtime.connections.pool import Runner
from stepwell.runtime.execution import outcomes
from stepwell.runtime.transactions.blame import CONFLICTS, Blame

logger = logging.getLogger("stepwell")

# They are counted in the job's errors, of which it keeps 20.
MOST_CONFLICTS = 15


async def repeat(claim: Claim, blame: Blame, error: BaseException, pool: Runner) -> Outcome | None:
    """Return the outcome that runs the job again with no failure counted, if it is owed one."""
    who, kind = (claim.id, claim.worker), type(error).__name__
    if blame == "conflict":
        # The count is in the job's errors, since the repeats may run on any node.
        types = [each.__name__ for each in CONFLICTS]
        earlier = 0
        with suppress(DatabaseUnavailable, psycopg.Error):  # The attempt needs an outcome anyway.
            earlier = await pool.run(claims.count_errors(claim, types))
        if earlier >= MOST_CONFLICTS:
            return None
        logger.info("job %d (%s) met a %s, and runs again", *who, kind)
        note = job_error.note(kind, "its transaction conflicted with another, so it runs again")
        delay = random.uniform(0, min(0.025 * 2**earlier, 1.5))
        return Outcome(claim.id, claim.token, "released", error=note, delay=delay)
    if blame == "job":
        return None
    # Only the first line, since the others can quote the job's values.
    cause = str(error).strip().partition("\n")[0]
    if blame == "outage":
        logger.warning("job %d (%s) could not begin its transaction: %s", *who, cause)
        return Outcome(
            claim.id, claim.token, "released", error=job_error.note(kind, cause), delay=1
        )
    if not claim.is_last_chance:
        logger.warning("job %d (%s) lost its transaction, and is rescued: %s", *who, cause)
    else:
        logger.error("job %d (%s) is discarded: it keeps losing its transaction: %s", *who, cause)
    # If the commit went through after all, the database ignores this outcome.
    return outcomes.rescued(claim, f"its transaction was broken off: {cause}")
