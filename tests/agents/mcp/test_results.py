"""All that a server sends reaches the model, and only once."""

import base64
import json

import pytest

from stepwell.agents import Agent, Attachment, ListingContext, MCPServer
from stepwell.agents.mcp import names
from stepwell.agents.mcp.results import read_result
from stepwell.testing import ScriptedModel
from tests.agents.mcp.counter import Answer, error
from tests.agents.scripts import calling

PNG = Attachment.from_bytes(b"\x89PNG\xff\xff\xff", "image/png")
IMAGE = {"type": "image", "data": PNG.data, "mimeType": "image/png"}
LABEL = "[attachment 1: file.png]"
LONG = "word " * 100


def text(text):
    return {"type": "text", "text": text}


def resource(**fields):
    return {"type": "resource", "resource": {"uri": "file:///a", **fields}}


def page(*tools, **fields):
    return {"tools": [{"name": name, "inputSchema": {}} for name in tools], **fields}


@pytest.mark.parametrize(
    ("texts", "data", "added"),
    [
        (["Found 2."], {"ids": [1, 2]}, ['{"ids":[1,2]}']),
        (["2"], {"count": 2}, ['{"count":2}']),
        ([], {"ids": []}, ['{"ids":[]}']),
        ([], {"result": []}, ['{"result":[]}']),
        ([LONG], {"body": LONG, "n": 1}, ['{"body":"[the text above]","n":1}']),
        (["Found 2.", json.dumps({"b": 1, "a": 2}, indent=2)], {"a": 2, "b": 1}, []),
        (['Found: {"a": 2}.'], {"a": 2}, []),
        (["5"], {"result": 5}, []),
        (['{"a": [1]}'], {"a": [1.0]}, []),
        (['{"a": [1]}'], {"a": [True]}, ['{"a":[true]}']),
        (["0"], {"result": False}, ['{"result":false}']),
        (["5"], {"result": "5"}, []),
        (['{"a": 1}', "b"], {"result": [{"a": 1}, "b"]}, []),
    ],
)
def test_structured_content_is_added_unless_the_text_holds_it(texts, data, added):
    result = read_result({"content": list(map(text, texts)), "structuredContent": data})
    assert result.text == "\n".join(texts + added)


@pytest.mark.parametrize(
    ("block", "shown", "types"),
    [
        (IMAGE, LABEL, ["image/png"]),
        ({**IMAGE, "mimeType": "image/jpeg", "data": PNG.location}, LABEL, ["image/png"]),
        ({**IMAGE, "data": "abcde"}, "not valid base64", []),
        ({**IMAGE, "data": "!!!"}, "not valid base64", []),
        ({**IMAGE, "data": ""}, "image/png is empty", []),
        ({**IMAGE, "data": "\n".join(PNG.data.rstrip("="))}, LABEL, ["image/png"]),
        ({"type": "resource_link", "uri": "file:///a"}, "[link: file:///a]", []),
        ({"type": "audio", "data": "//8=", "mimeType": "audio/mpeg"}, "attachment", ["audio/mpeg"]),
        (resource(text="jam"), "[resource file:///a]\njam", []),
        (resource(blob=base64.b64encode(b"%PDF-1").decode()), "file.pdf", ["application/pdf"]),
        (resource(blob=base64.b64encode(b"jam").decode()), "\njam", []),
        (
            {"type": "resource_link", "uri": "file:///a", "name": "a", "description": "Jam."},
            '[a: file:///a] {"description":"Jam."}',
            [],
        ),
        ({"type": "table", "rows": [1]}, '"rows":[1]', []),
    ],
)
def test_each_kind_of_block_is_shown(block, shown, types):
    result = read_result({"content": [block]})
    assert shown in result.text
    assert [file.media_type for file in result.attachments] == types


def test_an_error_keeps_its_image_and_its_data_but_no_base64():
    result = read_result({"content": [IMAGE], "structuredContent": IMAGE, "isError": True})
    data = f'{{"type":"image","data":"{LABEL}","mimeType":"image/png"}}'
    assert result == (f"Error: {LABEL}\n{data}", [PNG], True, None, None)


async def test_a_result_that_is_large_or_breaks_its_schema_still_arrives(app, counter):
    schema = {"type": "object", "required": ["total"]}
    tool = {"name": "order", "inputSchema": {"type": "object"}, "outputSchema": schema}
    counter.listings[:] = [{"tools": [tool]}] * 3
    large = {"content": [text("x" * 2_000_000), IMAGE]}
    counter.calls[:] = [{"structuredContent": {}}, Answer(200, {"result": large}, as_event=True)]
    shown = []

    def script(messages):
        shown[:] = messages[2:]
        return calling(*[("shop__order", {})] * 2)(messages)

    agent = Agent(app, "clerk", model=ScriptedModel(script))
    agent.tools_from(MCPServer("shop", url=counter.url))
    async with app.running():
        await (await agent.start("go")).result(timeout=60)
    small, cut = sorted(shown, key=lambda message: len(message.text))
    assert (small.text, small.is_error) == ("{}", False)
    assert "characters are left out" in cut.text
    assert (cut.attachments, cut.is_error) == ((PNG,), False)


async def test_every_page_of_tools_is_read_once(counter):
    server = MCPServer("shop", url=counter.url)
    for pages in [
        [page("a", nextCursor=""), page("b")],
        [page("a", nextCursor="n"), page("b", nextCursor="n"), page()],
        [page("a", nextCursor="n"), page("b", nextCursor=""), page("a", nextCursor="n")],
        [page("a", "b", nextCursor=""), error(-32602)],
    ]:
        counter.listings[:] = pages
        assert [
            spec.name for spec in (await server.listing(ListingContext(lambda: None))).specs
        ] == [
            "shop__a",
            "shop__b",
        ]
        assert counter.listings == []
    await server.close()


async def test_a_title_begins_the_description(counter):
    tools = [{"name": "a", "title": "Add"}, {"name": "b", "annotations": {"title": "Buy"}}]
    tools += [
        {"name": name, "title": "Cut", "description": f"{name} it."} for name in ("Cut", "Mow")
    ]
    counter.listings[:] = [{"tools": tools}]
    server = MCPServer("shop", url=counter.url)
    assert [
        spec.description for spec in (await server.listing(ListingContext(lambda: None))).specs
    ] == [
        "Cut it.",
        "Cut\n\nMow it.",
        "Add",
        "Buy",
    ]
    await server.close()


def test_an_altered_name_never_takes_the_place_of_another_tool():
    (altered,) = names.for_model("s__", ["a.b"])
    twin = altered.removeprefix("s__")
    named = names.for_model("s__", ["a.b", twin])
    assert (named[altered], sorted(named.values())) == (twin, ["a.b", twin])


async def test_a_servers_instructions_follow_the_agents(app, counter):
    counter.instructions = "Look before you order."
    model = ScriptedModel(lambda _, request: request.instructions)
    agent = Agent(app, "clerk", model=model, instructions="Be brief.")
    agent.tools_from(MCPServer("shop", url=counter.url))
    async with app.running():
        given = (await (await agent.start("go")).result(timeout=60)).output
    heading = "The server of the tools named shop__* says this about them:"
    assert given == f"Be brief.\n\n{heading}\nLook before you order."
