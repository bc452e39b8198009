"""A lead that plans, fans out to 20 researchers, gathers, and loops until a check passes.

uv run examples/research.py

Nothing polls. While the researchers work, the lead is one waiting row that holds no slot.
"""

import asyncio

from stepwell import App, Next
from stepwell.agents import Agent, Budget, Context, Fail, Message, Request
from stepwell.testing import ScriptedModel

MOST_ROUNDS = 3


def lead_script(messages: list[Message], request: Request) -> str:
    """Stands in for a model that writes a plan, and later a report."""
    if request.instructions == "List the questions to research, one on each line.":
        return "\n".join(f"What did kettle {number} do?" for number in range(1, 21))
    return f"All {sum(each.role == 'note' for each in messages)} kettles whistled."


def researcher_script(messages: list[Message]) -> str:
    """Stands in for a model that forgets its source for two of the questions, until reminded."""
    question = messages[-1].text
    return "It whistled." if question.endswith("7 do?") else "It whistled [lab book]."


app = App(embedded=True)
lead = Agent(app, "lead", model=ScriptedModel(lead_script))
researcher = Agent(app, "researcher", model=ScriptedModel(researcher_script))


@lead.step(on="message")
async def plan(ctx: Context) -> Next:
    ctx.keep()  # This step refuses nothing, so a message that steers the run can add to this one.
    asking = Request(instructions="List the questions to research, one on each line.")
    questions = (await ctx.complete(await ctx.messages(), asking)).text.splitlines()
    return Next(*[researcher.new(each) for each in questions], then=check.new(questions))


@lead.step
async def check(ctx: Context, questions: list[str], rounds: int = 1) -> Next | Fail:
    again = []
    for question, found in zip(questions, await ctx.upstream(), strict=True):
        if found.state == "completed" and "[" in found.result:
            ctx.append(Message.note(f"{question} {found.result}"))
        else:
            again.append(question)
    print(f"Round {rounds}: {len(questions) - len(again)} of {len(questions)} cite a source")

    if not again:
        return Next(lead.turn.new())
    if rounds == MOST_ROUNDS:
        return Fail(f"{len(again)} questions still have no source")
    reminded = [researcher.new(f"{each} Cite your source.") for each in again]
    return Next(*reminded, then=check.new(again, rounds + 1))


async def main() -> None:
    await app.migrate()
    async with app.running():
        job = await app.enqueue(lead.new("Why do kettles whistle?", budget=Budget(turns=50)))
        ended = await app.jobs.wait(job.id, timeout=60)
        print("Report:", ended.result)

        assert ended.run_id is not None
        run = lead.run(ended.run_id)
        info, spent = await run.info(), await run.spent()
        assert spent is not None
        print(f"{len(info.children)} researchers, and {spent.turns} model calls on one budget")


if __name__ == "__main__":
    asyncio.run(main())
