"""Opening an encrypted job for an attempt, and putting it back if a key is missing."""

import logging

from stepwell.queue.encryption.keyring import Keyring, MissingKey
from stepwell.queue.jobs import job_error
from stepwell.queue.lifecycle.claim import Claim
from stepwell.queue.lifecycle.finish import Outcome
from stepwell.runtime.job import Job

logger = logging.getLogger("stepwell")

SECONDS_WITHOUT_KEY = 30


def decrypt(job: Job, args: str, keyring: Keyring) -> str:
    """Gives the plain arguments. From here on, whatever the attempt stores is encrypted."""
    args = keyring.decrypt_arguments(args)
    checkpoint = job._checkpoint and keyring.decrypt(job._checkpoint)
    keyring.current()  # A job that came in plain text must not run if its result cannot be kept.
    job._claim, job._checkpoint, job._keyring = job._claim._replace(args=args), checkpoint, keyring
    return args


def postponed(claim: Claim, error: MissingKey) -> Outcome:
    """It spends no attempt, since the fault is the node's, and another node may have the key."""
    delay = SECONDS_WITHOUT_KEY
    logger.error("job %d (%s) is put off for %d s: %s", claim.id, claim.worker, delay, error)
    note = job_error.note("MissingKey", str(error))
    return Outcome(claim.id, claim.token, "released", error=note, delay=delay)
