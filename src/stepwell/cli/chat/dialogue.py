"""One conversation with an agent, held on the terminal."""

import asyncio
import os
import signal
from typing import Any

from stepwell.agents import Agent, Approval, Run, RunFailed
from stepwell.agents.conversations import tenants
from stepwell.cli.chat.prompt import Prompt
from stepwell.cli.chat.run_screen import RunScreen
from stepwell.cli.failures import complain
from stepwell.cli.views import terminal
from stepwell.cli.views.conversations import call_text, details_text
from stepwell.errors import StepwellError
from stepwell.runtime.app import core_of


class Dialogue:
    def __init__(
        self,
        agent: Agent[Any],
        conversation: str | None,
        context: Any,
        partition: str | None,
        owner: str | None,
        stream: bool,
    ) -> None:
        self._agent = agent
        self._conversation = conversation
        self._context = context
        self._whose = tenants.scope(partition, owner)
        self._stream = stream
        self._named = conversation is not None
        self._prompt = Prompt()

    async def hold(self, text: str | None, *, node: bool) -> bool:
        """Sends `text`, or else each line of input, to the agent. Returns False if a run failed."""
        task, app = asyncio.current_task(), self._agent.app
        assert task is not None
        asyncio.get_running_loop().add_signal_handler(signal.SIGINT, task.cancel)
        try:
            async with app.running() if node else core_of(app).connected():
                if self._conversation is not None:  # A wrong id is refused before any typing.
                    await self._agent.messages(self._conversation)
                    # This finds no conversation of another tenant or owner.
                    await self._agent.approvals(self._conversation, **self._whose)
                return await (self._prompt_loop(task) if text is None else self._run_message(text))
        except asyncio.CancelledError:
            raise InterruptedError("interrupted") from None

    async def _prompt_loop(self, task: asyncio.Task[Any]) -> bool:
        all_answered = True
        while (text := await self._prompt.ask("> ")) is not None:
            try:
                all_answered &= await self._run_message(text)
            except asyncio.CancelledError:
                if not os.isatty(0):
                    raise
                task.uncancel()
                terminal.err(" the run is cancelled")
        return all_answered

    async def _run_message(self, text: str) -> bool:
        # Shielded, so that Ctrl-C cannot leave behind a run whose id was never learned.
        submission = asyncio.ensure_future(self._submit(text))
        try:
            with RunScreen(self._stream) as screen:
                screen.conclude(await self._follow(await asyncio.shield(submission), screen))
        except asyncio.CancelledError:
            await (await submission).cancel()
            raise
        except RunFailed as failure:
            complain(str(failure))
            return False
        if not self._named:
            terminal.err(f"  (continue with --conversation {self._conversation})")
            self._named = True
        return True

    async def _submit(self, text: str) -> Run:
        if self._conversation is not None and self._context is None:
            return await self._agent.send(self._conversation, text)
        run = await self._agent.start(
            text, context=self._context, conversation_id=self._conversation, **self._whose
        )
        self._conversation = run.conversation_id
        return run

    async def _follow(self, run: Run, screen: RunScreen) -> Any:
        async for event in run.events():
            screen.show(event)
            if (asked := event.approval) is not None and asked.state == "pending":
                await self._settle(asked, run, event.cursor)
        return (await run.result()).output

    async def _settle(self, asked: Approval, run: Run, cursor: str) -> None:
        """Waits for an answer at the prompt, or for the approval to be closed in another way."""
        self._prompt.drop_typed()  # A "y" typed before the call was shown must not approve it.
        terminal.err(f"  needs approval: {call_text(asked.tool, asked.arguments)}")
        if asked.details is not None:
            terminal.err(f"  {details_text(asked)}")
        answer = asyncio.create_task(self._prompt.ask("  approve? y, n, or your reason to deny: "))
        closed = asyncio.create_task(_closing_of(asked, run, cursor))
        try:
            done, _ = await asyncio.wait([answer, closed], return_when=asyncio.FIRST_COMPLETED)
        finally:
            answer.cancel()
            closed.cancel()
            await asyncio.gather(answer, closed, return_exceptions=True)
        if answer in done:
            await self._decide(asked, answer.result())
        else:
            terminal.err(("\n" if os.isatty(0) else "") + f"  no answer needed: {closed.result()}")
            await self._prompt.drop_late_answer()

    async def _decide(self, asked: Approval, answer: str | None) -> None:
        if answer is None:
            raise StepwellError(
                "the input has ended, and the run still waits: decide with "
                f'"stepwell conversations approve {asked.id}", or deny'
            )
        if answer.lower() in ("y", "yes"):
            became = await self._agent.approve(asked.id, by="chat")
        else:
            reason = None if answer.lower() in ("n", "no") else answer
            became = await self._agent.deny(asked.id, reason=reason, by="chat")
        if became != "applied":
            terminal.err(f"  your answer came too late: {became.replace('_', ' ')}")


async def _closing_of(asked: Approval, run: Run, cursor: str) -> str:
    async for event in run.events(after=cursor):
        if (now := event.approval) is not None and now.id == asked.id and now.state != "pending":
            return terminal.one_line(f"{now.state} by {now.by}" if now.by else now.state)
    return "the run has ended"
