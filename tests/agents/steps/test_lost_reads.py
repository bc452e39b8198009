from stepwell.agents import Agent
from tests.agents.scripts import calling, open_approvals
from tests.support.waiting import until

# Every other read of a run loses its connection.
LOSE_READS = """
create sequence reads;
alter function load_runs rename to load_runs_soundly;
create function load_runs(p_wanted jsonb) returns setof text
language plpgsql set search_path from current
as $$
begin
    if nextval('reads') % 2 = 1 then
        perform pg_terminate_backend(pg_backend_pid());
    end if;
    return query select * from load_runs_soundly(p_wanted);
end
$$
"""


async def test_a_step_that_cannot_read_its_run_spends_no_attempt(app, served, sql):
    agent = Agent(app, "shop", model=served(calling(("refund", {}))))
    agent.tool(name="refund", approval=True, max_attempts=1)(lambda: "refunded")
    async with app.running():
        run = await agent.start("go")
        (approval,) = await open_approvals(agent, 1)
        await until(lambda: sql("select from waits"))
        with sql.connect() as conn:
            conn.execute(LOSE_READS)
        await agent.approve(approval.id)
        assert (await run.result(timeout=30)).output == "refunded"

    assert sql.value("select last_value from reads") > 1
    assert sql("select errors from jobs where errors <> '[]'") == []
