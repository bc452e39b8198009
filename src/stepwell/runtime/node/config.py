"""What an app hands to its node."""

from collections.abc import Mapping
from dataclasses import dataclass

from stepwell.queue.cron.cron_entries import Entry
from stepwell.queue.limits.queue_limits import Limits
from stepwell.runtime.client.enqueuer import Enqueuer
from stepwell.runtime.concurrency.service import Step
from stepwell.runtime.connections.database import Database
from stepwell.runtime.registry import Registry
from stepwell.runtime.settings import NodeSettings


@dataclass(frozen=True)
class Plan:
    """What a node is to do, which stays the same over its registrations."""

    name: str
    limits: Mapping[str, int]
    settings: NodeSettings
    registry: Registry
    database: Database
    enqueuer: Enqueuer
    cron_entries: Mapping[str, Entry]
    services: Mapping[str, Step]
    declared: Mapping[str, Limits]
