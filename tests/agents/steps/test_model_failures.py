import pytest

from stepwell.agents import Agent, Context, Finish, ModelError, OpenAIChat, RunFailed
from stepwell.testing import ScriptedModel, ScriptedServer


def failing(*errors):
    waiting = list(errors)

    def script(messages):
        if waiting:
            raise waiting.pop(0)
        return "at last"

    return script


async def result_of(agent):
    async with agent.app.running():
        return await (await agent.start("hi")).result(timeout=30)


async def test_rate_limits_are_waited_out_with_no_attempt_spent(app, sql):
    limited = ModelError("slow down", retryable=True, status=429, retry_after=0.01)
    with ScriptedServer(failing(*[limited] * 12)) as server:
        agent = Agent(app, "shop", model=OpenAIChat("scripted", base_url=server.base_url))
        assert (await result_of(agent)).output == "at last"
    assert len(server.requests) == 13
    assert sql("select attempt, errors from jobs") == [(1, [])]


@pytest.mark.parametrize("status", [429, 503])
async def test_a_wait_past_the_deadline_fails_the_run(app, status):
    limited = ModelError("slow down", retryable=True, status=status, retry_after=600)
    agent = Agent(app, "shop", model=ScriptedModel(failing(limited)), deadline=60)
    with pytest.raises(RunFailed, match=r"\(model\): .* deadline: slow down"):
        await result_of(agent)


@pytest.mark.parametrize(("failures", "succeeds"), [(7, True), (8, False)])
async def test_a_failing_server_is_tried_eight_times(app, sql, failures, succeeds):
    down = ModelError("overloaded", retryable=True, status=503, retry_after=0.01)
    agent = Agent(app, "shop", model=ScriptedModel(failing(*[down] * failures)))
    if succeeds:
        assert (await result_of(agent)).output == "at last"
    else:
        with pytest.raises(RunFailed, match=r"\(model\): overloaded"):
            await result_of(agent)
    assert sql.value("select attempt from jobs where worker = 'shop.start'") == 8


@pytest.mark.parametrize("in_a_step", [False, True])
async def test_a_refused_key_fails_the_run_at_once_and_reaches_no_row(app, sql, caplog, in_a_step):
    key = "sk-test-0123456789abcdef"
    with ScriptedServer(failing(ModelError(f"Incorrect API key: {key}", status=401))) as server:
        agent = Agent(app, "shop", model=OpenAIChat("m", base_url=server.base_url, api_key=key))
        if in_a_step:

            @agent.step(on="message")
            async def guard(ctx: Context) -> Finish:
                return Finish((await ctx.complete(await ctx.messages())).text)

        with pytest.raises(RunFailed, match="Incorrect API key") as failure:
            await result_of(agent)

    assert failure.value.reason == "model"
    assert len(server.requests) == 1
    rows = sql.column("select j::text from jobs j union all select r::text from runs r")
    assert key not in "".join([*rows, caplog.text])
