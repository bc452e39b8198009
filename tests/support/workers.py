"""Publishing workers as a starting node does, with no node to run their jobs."""

from stepwell.queue.lifecycle import workers
from stepwell.runtime.app import core_of


def publish(app):
    core = core_of(app)
    core.database.run_sync(
        workers.publish(None, None, core.registry.definitions(core.registry.names))
    )


def declare(app, name, **options):
    """A worker that takes any arguments, and returns them."""

    async def work(job, **args):
        return args

    return app.worker(name=name, **options)(work)
