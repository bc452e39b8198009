"""Decrypting a job for an attempt, and postponing the job if a key is missing."""

import logging

from stepwell.queue.encryption.keyring import Keyring, MissingKey
from stepwell.queue.jobs import job_error
from stepwell.queue.lifecycle.claim import Claim
from stepwell.queue.lifecycle.finish import Outcome
from stepwell.runtime.job import Job

logger = logging.getLogger("stepwell")

SECONDS_WITHOUT_KEY = 30


def decrypt(job: Job, args: str, keyring: Keyring) -> str:
    """Return the decrypted arguments. From here on, whatever the attempt stores is encrypted."""
    args = keyring.decrypt_arguments(args)
    checkpoint = job._checkpoint and keyring.decrypt(job._checkpoint)
    # Raises if there is no key. Even a job that was enqueued in plain text must not run if its
    # result cannot be encrypted.
    keyring.current()
    job._claim, job._checkpoint, job._keyring = job._claim._replace(args=args), checkpoint, keyring
    return args


def postponed(claim: Claim, error: MissingKey) -> Outcome:
    """Return an outcome that postpones the job without spending an attempt.

    The missing key is this node's fault, and another node may have it.
    """
    delay = SECONDS_WITHOUT_KEY
    logger.error("job %d (%s) is put off for %d s: %s", claim.id, claim.worker, delay, error)
    note = job_error.note("MissingKey", str(error))
    return Outcome(claim.id, claim.token, "released", error=note, delay=delay)
