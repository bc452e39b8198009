"""Turns that a release stored have no record of their input, and can still be read and tried."""

from stepwell import App
from stepwell.agents import Agent, Conversations
from stepwell.testing import ScriptedModel
from tests.support.sql import Sql

TURNS = """
    select conversation_id, sum(turns) from runs
    where conversation_id in (select id from conversations where agent = %s and handed_to is null)
    group by 1 having sum(turns) > 0
"""


async def test_a_releases_turns_are_inferred_and_tried(populated, databases):
    url, given = databases.copy(populated.url), []
    app = App(url)
    await app.migrate()
    with Sql(url, "stepwell") as sql:
        agent = sql.value("select mode() within group (order by agent) from conversations")
        stored = dict(sql(TURNS, agent))

    def script(messages):
        given.append(messages)
        return "Something else."

    trial = await Agent(app, "candidate", model=ScriptedModel(script)).try_on(agent)
    report = await trial.report(timeout=30)
    assert (report.turns, report.failed) == (sum(stored.values()), 0)
    assert report.differences["now_answers"] > 0
    assert report.before.seconds is None

    for tried in await trial.turns():
        turn = await Conversations(app).turn(tried.conversation_id, tried.position)
        assert (turn.exact, turn.reply) == (False, tried.stored)
        assert turn.request.tools
        assert [each.text for each in turn.messages] in [[m.text for m in each] for each in given]
