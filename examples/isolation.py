"""A regular expression that would run for years is killed at its timeout, and other jobs go on.

Run it with `python examples/isolation.py`.
"""

import asyncio
import logging
import re

from stepwell import App, Job

app = App(embedded=True)


@app.worker(isolate="process", timeout=2, max_attempts=1)
def search(job: Job, pattern: str, text: str) -> bool:
    return re.search(pattern, text) is not None


async def main() -> None:
    logging.getLogger("stepwell").setLevel(logging.CRITICAL)  # The failure is printed below.
    await app.migrate()
    async with app.running():
        for pattern in ("(a+)+$", "a+!"):
            ref = await search.enqueue(pattern, "a" * 60 + "!")
            job = await app.jobs.wait(ref.id)
            print(pattern, job.errors[0] if job.errors else job.result)


# The child process imports this file, and must not start a node of its own.
if __name__ == "__main__":
    asyncio.run(main())
