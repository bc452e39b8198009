"""Listening for notifications. They only cut latency: polling finds everything that they report."""

import logging
import secrets
from collections.abc import Callable, Iterable

import psycopg

from stepwell.errors import DatabaseUnavailable
from stepwell.queue.db.statement import Statement, nothing
from stepwell.queue.lifecycle import claim
from stepwell.runtime.connections.pool import DedicatedConnection, Runner
from stepwell.runtime.connections.subscription import Subscription
from stepwell.runtime.settings import NodeSettings
from stepwell.telemetry import names, providers
from stepwell.telemetry.gauges import GaugeSet, Reading

logger = logging.getLogger("stepwell")

_PROBES_TO_MISS = 3
_SHORTEST_PROBE_PAUSE = 0.5
_POOLED = "its connection goes through a transaction pooler"
_UNHEARD = "notifications do not reach it"


class Notifier:
    def __init__(
        self,
        connection: DedicatedConnection,
        runner: Runner,
        settings: NodeSettings,
        gauges: GaugeSet,
        on_jobs: Callable[[Iterable[str] | None], None],
        on_control: Callable[[], None],
    ) -> None:
        """`connection` only listens. `runner` sends the probes, by the same route as enqueues."""
        self._connection = connection
        self._runner = runner
        self._settings = settings
        self._gauges = gauges
        self._on_jobs = on_jobs
        self._on_control = on_control
        self._subscription = Subscription(connection, settings.deadline, self._begin, self._hear)
        self._channel: str | None = None
        # Each node has its own probe channel, or every node's probes would wake all the others.
        self._probe_channel = f"stepwell_probe_{secrets.token_hex(8)}"
        self._unanswered = 0
        self._obstacle = _UNHEARD
        self.deafness: str | None = None
        """While the listener gets no notifications, a message with the cause and the remedy."""

    async def listen(self) -> float:
        self._channel = self._channel or await self._runner.run(claim.channel())
        try:
            if await self._subscription.is_possible():
                self._obstacle = _UNHEARD
                channels = self._channel, self._probe_channel
                await self._subscription.listen(channels, self._settings.beat)
                return 0
        except (DatabaseUnavailable, psycopg.Error) as error:
            # The probes decide whether only the listener is failing or the database is down.
            self._obstacle = str(error)
            await self._connection.close()
            return self._settings.tick / 2
        self._obstacle = _POOLED
        self._report_deafness()
        await self._connection.close()
        return self._settings.lease

    async def probe(self) -> float:
        """Send the listener a test notification, and report it as deaf if it misses several.

        Probes are counted instead of seconds, so that an outage or a blocked event loop is not
        mistaken for a deaf listener.
        """
        if self._unanswered >= _PROBES_TO_MISS:
            self._unanswered = 0
            self._report_deafness()
            self._connection.abort()
        if meter := providers.meter():
            self._gauges.show(meter, [Reading(names.LISTENER_DEAF, int(bool(self.deafness)), {})])
        if self._obstacle != _POOLED:
            await self._runner.run(_probe(self._probe_channel))
            self._unanswered += 1
        return max(self._settings.beat, _SHORTEST_PROBE_PAUSE)

    def _begin(self) -> None:
        self._unanswered = 0
        self._on_jobs(None)  # Notifications may have been missed while not listening.

    def _hear(self, payload: str) -> None:
        self._unanswered = 0
        if self.deafness is not None:
            self.deafness = None
            logger.info("the listener hears notifications again")
        match payload.partition(" "):
            case "queue", _, queue:
                self._on_jobs([queue])
            case "control", _, _:
                self._on_control()

    def _report_deafness(self) -> None:
        is_news = self.deafness is None
        self.deafness = (
            f"the listener is deaf ({self._obstacle}), so new jobs wait up to "
            f"{self._settings.poll:g} s for a poll: set listen_url or STEPWELL_LISTEN_URL to a "
            "direct URL of the same database, or choose polling with App(notify=False)"
        )
        if is_news:
            logger.warning("%s", self.deafness)


def _probe(channel: str) -> Statement[None]:
    return Statement("select pg_notify(%(channel)s, 'probe')", {"channel": channel}, nothing)
