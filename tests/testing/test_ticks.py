from datetime import timedelta

import pytest

from stepwell import App, NotFound


@pytest.fixture
def stepwell_app():
    app = App()

    @app.worker(encrypted=True)
    async def digest(job, user: int):
        return user

    app.cron("@hourly", digest.new(0))
    app.digest = digest
    return app


def test_a_test_sees_and_fires_both_kinds(stepwell):
    app = stepwell.app
    stored = app.schedules.set_sync("ann", "0 9 * * *", app.digest.new(7), missed="skip")
    assert [each.name for each in app.schedules.list_sync()] == ["ann", "digest"]
    first, second = stepwell.tick_sync("ann"), stepwell.tick_sync("ann")
    assert (first.args, first.due_at) == ({"user": 7}, stored.next_at)
    assert second.due_at - first.due_at == timedelta(days=1)
    assert stepwell.tick_sync("digest").args == {"user": 0}
    assert stepwell.drain_sync().completed == 3

    app.schedules.pause_sync("digest")
    assert stepwell.tick_sync("digest") is None
    with pytest.raises(NotFound, match='no schedule "bob"'):
        stepwell.tick_sync("bob")
