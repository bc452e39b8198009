"""The shop's jobs, workflows and schedules."""

import asyncio
import itertools
import math
import random

from stepwell import App, Job, Queue, Workflow
from stepwell.cli.demo import shop

QUEUES = {"mail": Queue(20), "media": Queue(4), "payments": Queue(10, global_limit=5)}


class Trade:
    def __init__(self, app: App) -> None:
        self._app = app
        self._receipt = app.worker(queue="mail", max_attempts=3)(send_receipt)
        self._resize = app.worker(queue="media")(resize_photo)
        self._charge = app.worker(queue="payments", max_attempts=1)(charge_card)
        self._stage = app.worker(fulfil)
        app.cron("* * * * *", app.worker(count_stock).new())
        self._digest = app.worker(queue="mail")(send_digest)

    async def carry_on(self) -> None:
        """Enqueues for ever, in waves."""
        await self._subscribe()
        for tick in itertools.count():
            orders = range(100 * tick, 100 * tick + round(7 + 4 * math.sin(tick / 17)))
            jobs = [self._receipt.new(order=order) for order in orders]
            jobs += [self._resize.new(photo=f"{order}.jpg", width=640) for order in orders[::3]]
            jobs += [self._charge.new(order=order, cents=1999) for order in orders[::4]]
            await self._app.enqueue_many(jobs)
            if tick % 20 == 0:
                await self._app.workflows.enqueue(self._fulfilment(orders[0]))
            await asyncio.sleep(1)

    async def _subscribe(self) -> None:
        for customer, expression, zone in [
            ("ann", "0 9 * * MON-FRI", "Europe/Paris"),
            ("ben", "*/20 * * * * *", "America/New_York"),
            ("chie", "30 7 * * *", "Asia/Tokyo"),
        ]:
            digest = self._digest.new(customer=customer)
            await self._app.schedules.set(f"digest:{customer}", expression, digest, zone=zone)
        await self._app.schedules.pause("digest:chie")

    def _fulfilment(self, order: int) -> Workflow:
        workflow = Workflow("fulfil order", on_success=self._receipt.new(order=order))
        for stage, after in {
            "validate": [],
            "reserve stock": ["validate"],
            "check fraud": ["validate"],
            "print label": ["validate"],
            "pack": ["reserve stock", "print label"],
            "ship": ["pack", "check fraud"],
        }.items():
            workflow.add(stage, self._stage.new(order=order, stage=stage), after=after)
        return workflow


async def send_receipt(job: Job, order: int) -> str:
    await asyncio.sleep(random.uniform(0.1, 1.5))
    if random.random() < 0.03:
        raise ConnectionError("the mail server hung up")
    return "sent"


async def send_digest(job: Job, customer: str) -> None:
    await asyncio.sleep(random.uniform(0.1, 1.5))


async def resize_photo(job: Job, photo: str, width: int) -> None:
    await asyncio.sleep(random.uniform(0.4, 1.6))


async def charge_card(job: Job, order: int, cents: int) -> None:
    await asyncio.sleep(random.uniform(0.3, 1.5))
    if random.random() < 0.04:
        raise ValueError("the card was declined")


async def fulfil(job: Job, order: int, stage: str) -> None:
    await asyncio.sleep(random.uniform(2, 6))


async def count_stock(job: Job) -> int:
    return len(shop.PRICES)
