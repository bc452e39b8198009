"""Restate with one partition. A conversation is one call to a service, and a step is one run.

The SDK's own `serve` runs the service, on uvicorn's HTTP/2, and its own client makes the calls.
"""

import asyncio
import logging
import os
from typing import Any

import httpx
import restate

from benchmarks.loopback.restate_server import LOOPBACK, free_ports
from benchmarks.loopback.sidecar import Sidecar
from benchmarks.rig import Rig
from benchmarks.systems.script import QUESTION, Script, opening

# Without a type hint, the SDK would inspect the function at every step.
AS_JSON = restate.RunOptions(type_hint=dict)
STORED_STEPS = "select count(*) as steps from sys_journal where entry_type = 'Notification: Run'"


class Agents:
    def __init__(self, rig: Rig, script: Script) -> None:
        self._rig = rig
        self._calls: list[asyncio.Task[Any]] = []
        self._service = restate.Service("support")

        @self._service.handler()
        async def converse(context: restate.Context, question: str) -> None:
            transcript = [opening(question)]

            async def turn() -> dict[str, object]:
                return script.turn(transcript)

            async def tool() -> dict[str, object]:
                return script.tool()

            while True:
                transcript.append(await context.run_typed("turn", turn, AS_JSON))
                if not transcript[-1]["calls"]:
                    return
                transcript.append(await context.run_typed("tool", tool, AS_JSON))

        self._converse = converse

    async def prepare(self) -> None:
        ingress, admin, fabric, self._port = free_ports(4)
        program = os.environ["BENCHMARK_SERVER"]
        self._server = await Sidecar.start("restate_server", program, ingress, admin, fabric)
        self._admin = httpx.AsyncClient(base_url=f"http://{LOOPBACK}:{admin}", timeout=60)
        client = restate.create_client(f"http://{LOOPBACK}:{ingress}")
        self._client = await self._rig.contexts.enter_async_context(client)

    async def work(self) -> None:
        logging.disable(logging.INFO)  # uvicorn would log each request.
        app = restate.app([self._service])
        self._rig.tasks.create_task(restate.serve(app, host=LOOPBACK, port=self._port))
        await self._post("/deployments", uri=f"http://{LOOPBACK}:{self._port}")

    async def start(self, conversation: str) -> None:
        """The answer comes once the end is durable, and costs less than asking the server."""
        call = self._client.service_call(self._converse, QUESTION)
        self._calls.append(self._rig.tasks.create_task(call))

    async def is_pending(self) -> bool:
        return not all(call.done() for call in self._calls)

    async def count_done(self) -> int:
        return (await self._post("/query", query=STORED_STEPS))["rows"][0]["steps"]

    async def _post(self, path: str, **body: str) -> Any:
        """Tries again while the server or the service is starting."""
        for _ in range(150):
            answer = await self._admin.post(path, json=body, headers={"accept": "application/json"})
            if answer.is_success:
                return answer.json()
            await asyncio.sleep(0.1)
        raise RuntimeError(f"Restate answered {path} with {answer.status_code}: {answer.text}")
