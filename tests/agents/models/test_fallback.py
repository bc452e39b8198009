import pytest

from stepwell.agents import Router
from stepwell.agents.models import Fallback, ModelError, Request, traced_complete
from stepwell.errors import ConfigError
from stepwell.testing import ScriptedModel
from tests.agents.models.canned import HELLO


def failing(name, **details):
    def script(messages):
        yield "Half an ans"
        raise ModelError("down", **details)

    return ScriptedModel(script, name=name)


SECOND = ScriptedModel(lambda _: "Whole.", name="second", stream=True)


class Heard(list):
    text, reset = list.append, list.clear


async def test_the_next_model_answers_and_the_first_ones_text_is_taken_back(spans):
    heard = Heard()
    reply = await traced_complete(Fallback(failing("first"), SECOND), HELLO, Request(), heard)
    assert (reply.text, reply.answered_by.name, heard) == ("Whole.", "second", ["Whole."])
    assert [span.name for span in spans.named()] == ["chat first", "chat second"]


async def test_a_router_of_your_own_may_pass_on_a_request_that_was_left_out(spans):
    class Choosing(Router):
        async def complete(self, messages, request=None):
            return await self.ask(SECOND, messages, request)

    assert (await Choosing().complete(HELLO)).text == "Whole."
    assert [span.name for span in spans.named()] == ["chat second"]


async def test_a_rule_keeps_some_errors_from_the_next_model():
    model = Fallback(failing("first", status=400), SECOND, when=lambda error: error.retryable)
    with pytest.raises(ModelError, match=r"^down$"):
        await model.complete(HELLO)


async def test_when_all_fail_the_wait_is_for_the_first_that_will_be_back():
    waits = [failing(f"m{n}", retryable=True, retry_after=n) for n in (9, 2)]
    with pytest.raises(ModelError, match="gone: down; m9: down; m2: down") as raised:
        await Fallback(failing("gone"), *waits).complete(HELLO)
    assert (raised.value.retryable, raised.value.retry_after) == (True, 2)


@pytest.mark.parametrize("models", [(), (ScriptedModel,), ("nobody:m",), ([SECOND],)])
def test_what_is_no_model_is_refused(models):
    with pytest.raises(ConfigError):
        Fallback(*models)
