import asyncio
import subprocess
import sys

from stepwell.agents.models import Message, OpenAIChat
from stepwell.testing.scripted_server import ScriptedServer
from tests.agents.models.canned import HELLO, delta, document, events, whole

SEVERAL_LOOPS = """
import asyncio, gc, sys
from concurrent.futures import ThreadPoolExecutor
from stepwell.agents.models import Message, OpenAIChat

model = OpenAIChat("m", base_url=sys.argv[1], stream=True)

def ask(text):
    return asyncio.run(model.complete([Message.user(text)])).text

with ThreadPoolExecutor(2) as threads:
    print(ask("a"), ask("b"), *threads.map(ask, "cd"))
gc.collect()
"""


def test_a_model_serves_several_loops_and_leaves_nothing_open():
    with ScriptedServer(lambda messages: messages[-1].text) as server:
        command = [sys.executable, "-W", "error", "-c", SEVERAL_LOOPS, server.base_url]
        ran = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (ran.stdout, ran.stderr) == ("a b c d\n", "")


async def test_one_connection_serves_calls_in_turn(server):
    for answer in (events(delta(content="hi"), "[DONE]"), whole(content="hi")) * 2:
        await server.reply_to(answer)
    assert len(server.connections) == 1


async def test_cookies_do_not_pass_from_one_call_to_the_next(server):
    answer = document({"choices": [{"message": {"content": "hi"}}]}, 200, {"set-cookie": "a=b"})
    for _ in range(2):
        await server.reply_to(answer)
    assert "cookie" not in server.heads[1].lower()


async def test_three_hundred_calls_are_open_at_once():
    everyone = asyncio.Barrier(300)

    async def script(messages):
        await everyone.wait()
        return messages[-1].text

    with ScriptedServer(script) as server:
        model = OpenAIChat("m", base_url=server.base_url)
        texts = [str(n) for n in range(everyone.parties)]
        replies = await asyncio.gather(*(model.complete([Message.user(t)]) for t in texts))
    assert [reply.text for reply in replies] == texts


async def test_a_cancelled_call_closes_its_connection(server):
    server.answers = [events(delta(content="h"), ending="hang")]
    calling = asyncio.create_task(server.model(stream=True).complete(HELLO))
    while not server.bodies:
        await asyncio.sleep(0)
    calling.cancel()
    await asyncio.wait([calling, server.connections[0]])
    assert calling.cancelled()
