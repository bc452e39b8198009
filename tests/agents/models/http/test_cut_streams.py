"""However a stream is parted or cut, the outcome is the whole reply or a retryable error."""

import json
import random
import re

import pytest

from stepwell.agents.models import ModelError, Reply, Request, ToolCall, Usage, traced_complete
from tests.agents.models.canned import FORMATS, HELLO, raw_events, scripted

ALPHABET = 'ab "\\\n\0\u2028\u0085\u00e9\U0001f600{}'
THINKING = {"reasoning_effort": "low", "thinking": {"type": "adaptive"}}
THINKING |= {"reasoning": {"effort": "low"}, "include": ["reasoning.encrypted_content"]}
# The event that first says that the reply is whole.
LAST_WORD = re.compile(rb'("tool_calls"}]|"response.completed".*?|"message_stop")}(?=[\r\n])')

pytestmark = pytest.mark.parametrize("format", FORMATS)


class Heard(list):
    text, reset = list.append, list.clear


def random_stream(format, rng):
    text, *values = ("".join(rng.choices(ALPHABET, k=20)) for _ in range(3))
    calls = [
        ToolCall("t", {"v": value}, f"c{n}", json.dumps({"v": value}, ensure_ascii=False))
        for n, value in enumerate(values)
    ]
    reply = Reply(text, calls, Usage(7, 3))
    lines = scripted(format, reply, stream=True, **THINKING).body.decode().split("\n")
    unescaped = [
        f"data: {json.dumps(json.loads(line[6:]), ensure_ascii=False)}" if "{" in line else line
        for line in lines
    ]
    return rng.choice(["\n", "\r\n", "\r"]).join(unescaped).encode(), reply


def content(reply):
    return reply.text, [(c.id, c.arguments) for c in reply.tool_calls]


@pytest.mark.parametrize("seed", range(3))
async def test_chunk_boundaries_change_nothing(server, format, seed):
    server.kind = FORMATS[format]
    body, expected = random_stream(format, random.Random(seed))
    whole = await server.reply_to(raw_events(body))
    server.answers, heard = [raw_events(body, cuts=range(len(body)))], Heard()
    parted = await traced_complete(server.model(stream=True), HELLO, Request(), heard)
    assert parted == whole
    assert whole.native
    assert (content(whole), whole.usage) == (content(expected), expected.usage)
    assert "".join(heard) == expected.text


@pytest.mark.parametrize("seed", range(3))
async def test_a_stream_cut_before_its_finish_is_a_retryable_error(server, format, seed):
    server.kind, rng = FORMATS[format], random.Random(seed)
    body, expected = random_stream(format, rng)
    end = LAST_WORD.search(body).end()
    between_events = [m.end() for m in re.finditer(rb"\n\n|\r\r|\r\n\r\n", body[:end])]
    lengths = [0, end - 1, *between_events[-5:], *rng.sample(range(end), 20)]
    for length in lengths:
        with pytest.raises(ModelError) as raised:
            await server.reply_to(raw_events(body[:length], ending=rng.choice(["clean", "reset"])))
        assert raised.value.retryable, length
    assert len(server.bodies) == len(lengths)
    assert content(await server.reply_to(raw_events(body[:end]))) == content(expected)
