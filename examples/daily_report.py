"""A daily job that schedules its next run on attempt 1, before it does any work.

The schedule goes on even if the work fails, and a retry does not schedule a second run.

    uv run examples/daily_report.py
"""

import asyncio
import logging
from datetime import UTC, date, datetime, time, timedelta

from stepwell import App, Job, NewJob

app = App(embedded=True)


@app.worker(max_attempts=5, backoff=lambda attempt, error: 0.5 * attempt)
async def daily_report(job: Job, day: date) -> str:
    tomorrow = day + timedelta(days=1)
    following = await job.enqueue_once(report_for(tomorrow))
    print(f"attempt {job.attempt}: the report for {tomorrow} is job {following.id}")

    if job.attempt == 1:
        raise ConnectionError("a failure on purpose, to show the retry")
    return f"sent the report for {day}"


def report_for(day: date) -> NewJob:
    # The key makes it safe to start the schedule again, at each deploy for example.
    midnight = datetime.combine(day, time.min, UTC)
    return daily_report.new(day).options(at=midnight, unique=f"daily_report:{day}")


async def main() -> None:
    await app.migrate()
    today = await app.enqueue(report_for(datetime.now(UTC).date()))
    async with app.running():
        info = await app.jobs.wait(today.id, timeout=60)
    print(f"{info.state} on attempt {info.attempt}: {info.result}")
    print(f"attempt 1 had raised {info.errors[0]}")


if __name__ == "__main__":
    logging.basicConfig(level=logging.CRITICAL)  # The program prints its one failure itself.
    asyncio.run(main())
