"""The schedules. Each backfills, so that no outage excuses a tick that has no job."""

from functools import partial

from faultrun.workload.app import app
from faultrun.workload.persistence import persist
from faultrun.workload.workers import tick

IN_CODE = "in code"
_AT_RUN_TIME = {"user:1": (1, "UTC"), "user:2": (2, "Europe/Paris"), "user:3": (3, "Asia/Kolkata")}
PERIODS = {IN_CODE: 1} | {name: seconds for name, (seconds, _) in _AT_RUN_TIME.items()}

app.cron("* * * * * *", tick.new(IN_CODE), missed="backfill", backfill=1000)


async def set_all() -> None:
    """Setting them again must lose no tick and repeat none."""
    for name, (seconds, zone) in _AT_RUN_TIME.items():
        setting = partial(app.schedules.set, name, f"*/{seconds} * * * * *", tick.new(name))
        await persist(partial(setting, zone=zone, missed="backfill", backfill=1000))
