import re
from datetime import UTC, datetime, timedelta

import pytest

from stepwell.web.views import formats
from stepwell.web.views.chart import Chart, Series
from tests.support.waiting import until

MOMENTS = [datetime(2030, 1, 1, tzinfo=UTC) + timedelta(minutes=number) for number in range(4)]


@pytest.mark.slow
async def test_every_span_counts_each_attempt_once_with_no_history(app, shop, web, node, sql):
    async def totals(**query):
        points = (await web.get("/api/activity", params=query)).json()
        return [sum(each[name] for each in points) for name in ("completed", "discarded")]

    async def are_stored():
        return sum(await totals()) >= 5

    await app.enqueue_many([shop.step.new(more=2), shop.send.new(), shop.send.new()])
    await until(are_stored)
    await app.jobs.delete_many(everything=True)
    assert [await totals(span=span) for span in ("5m", "1h", "24h")] == [[3, 2]] * 3
    assert await totals(queue="mail") == [0, 2]

    await until(lambda: sql("select from storage_samples"))
    sizes = (await web.get("/api/sizes?table=live_jobs")).json()
    assert sizes[0]["index_bytes"] is None
    assert any(each["index_bytes"] for each in sizes[-2:])


async def test_the_storage_charts_end_at_the_figures_above_them(web, sql):
    sql("""insert into storage_samples values (now() - interval '5 minutes', '{"a": [1, 1, 0]}')""")
    page = (await web.get("/storage")).text
    assert re.findall(r"tables: (.*)", page)[-1].endswith("B")


def test_bars_are_stacked_under_a_round_top():
    series = [Series("a", "", [0, 30, 0, 0]), Series("b", "", [0, 40, 0, 0])]
    chart = Chart(MOMENTS, series, formats.number, bars=True)
    assert chart.levels == ["80", "40", "0"]
    assert chart.outline(1) == "M28.00,62.5v-50.00h19.00v50.00Z"


def test_a_line_breaks_where_nothing_was_measured():
    chart = Chart(MOMENTS, [Series("a", "", [1, None, 0, 2])], formats.number)
    assert chart.line(0).count("M") == 2
    assert Chart(MOMENTS, [Series("a", "", [None] * 4)], formats.number).is_empty
