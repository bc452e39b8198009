"""The configuration that an app passes to its node."""

from collections.abc import Mapping
from dataclasses import dataclass

from stepwell.queue.cron.cron_entries import CronEntry
from stepwell.queue.limits.queue_limits import Limits
from stepwell.runtime.client.enqueuer import Enqueuer
from stepwell.runtime.concurrency.service import Service
from stepwell.runtime.connections.database import Database
from stepwell.runtime.hooks import Hooks
from stepwell.runtime.registry import Registry
from stepwell.runtime.resources.resources import Resources
from stepwell.runtime.settings import NodeSettings


@dataclass(frozen=True)
class NodeConfig:
    """A node's configuration, which stays the same when the node registers again."""

    name: str
    limits: Mapping[str, int]
    settings: NodeSettings
    registry: Registry
    database: Database
    enqueuer: Enqueuer
    hooks: Hooks
    resources: Resources
    cron_entries: Mapping[str, CronEntry]
    services: Mapping[str, Service]
    declared: Mapping[str, Limits]
    is_guest: bool = False
    """A guest's code need not be deployed, so it never leads, fires no tick and sets no limit."""
