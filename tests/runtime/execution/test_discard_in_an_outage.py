from stepwell import App, Job
from tests.support.waiting import until


async def test_the_hook_is_called_though_the_connection_is_lost_after_the_discard(schema, proxy):
    app, heard = App(proxy.url, schema=schema), []

    @app.worker(max_attempts=1)
    async def fails(job: Job) -> None:
        raise ValueError

    @app.on_discard
    async def alert(info) -> None:
        heard.append(info.id)

    async with app.running():
        trap = proxy.swallow_reply(".jobs where id = ")
        ref = await fails.enqueue()
        await until(lambda: heard)
    assert trap.answered
    assert heard == [ref.id]
