"""How often a run's jobs are tried by default. `steps/retries.py` has the exceptions."""

TURN_ATTEMPTS = 8
STEP_ATTEMPTS = 3
