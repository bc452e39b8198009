"""The base of the built-in HTTP models: their settings, their server and the steps of a call."""

import hashlib
import json
import re
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any, ClassVar, Literal

from stepwell.agents.models.guard import refusals
from stepwell.agents.models.http import failures, redaction, settings, transport
from stepwell.agents.models.http.replay import Origin
from stepwell.agents.models.http.servers import Convention, find_server
from stepwell.agents.models.identity import Identity
from stepwell.agents.models.message import Message
from stepwell.agents.models.model import ModelError
from stepwell.agents.models.reply import Reply
from stepwell.agents.models.request import Request
from stepwell.agents.models.schemas.fit import is_of_an_object
from stepwell.agents.models.schemas.names import as_declared, as_offered
from stepwell.agents.models.schemas.rules import Rules, rules_for
from stepwell.agents.models.schemas.unenforced import unenforced, with_schema_in_instructions
from stepwell.agents.models.streaming import restart_stream
from stepwell.agents.models.tracing import TracedModel
from stepwell.agents.models.wire import Json, as_text
from stepwell.errors import ConfigError
from stepwell.telemetry import names

_HOURS = re.compile(r'"ttl": "\d+h"')


class HttpModel(TracedModel):
    _FORMAT: ClassVar[str]
    _CONVENTION: ClassVar[Convention]
    _PATH: ClassVar[str]
    _API_TYPE: ClassVar[str | None] = None
    _OPTIONS: ClassVar[frozenset[str]]
    """The settings that the format has a field for."""

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        stream: bool = False,
        max_tokens: int | None = None,
        temperature: float | None = None,
        top_p: float | None = None,
        top_k: int | None = None,
        presence_penalty: float | None = None,
        frequency_penalty: float | None = None,
        seed: int | None = None,
        stop: Sequence[str] | None = None,
        effort: str | None = None,
        thinking: bool | int | None = None,
        cache: bool | Literal["1h"] = False,
        timeout: float | timedelta | None = None,
        headers: Mapping[str, str] | None = None,
        extra: Mapping[str, Any] | None = None,
    ) -> None:
        """Constructing a model connects to nothing. A setting that is not given is not sent.

        Args:
            name: The model, as the server names it.
            base_url: By default OPENAI_BASE_URL or ANTHROPIC_BASE_URL, or else the vendor's URL.
            api_key: By default read from the environment variable of the host's vendor.
            stream: Have the reply streamed. `complete` still returns it whole.
            max_tokens: The most that one reply may use, reasoning included.
            effort: How much the model reasons, in the provider's terms: "low", "high" and so on.
            thinking: For Anthropic. True leaves the amount to the model; a number is a budget.
            cache: Ask for the prompt to be cached, where that is not automatic.
            timeout: The time limit for one whole request. By default a request may go 600 s
                without progress, and a stream may last an hour.
            headers: Added to each request.
            extra: Fields added to each request's body. A value of None removes that field.
        """
        given = {
            "max_tokens": max_tokens,
            "temperature": temperature,
            "top_p": top_p,
            "top_k": top_k,
            "presence_penalty": presence_penalty,
            "frequency_penalty": frequency_penalty,
            "seed": seed,
            "stop": [stop] if isinstance(stop, str) else stop,
            "effort": effort,
            "thinking": thinking,
        }
        self._settings: Json = {key: value for key, value in given.items() if value is not None}
        self.name = name
        self.stream = stream
        self.timeout = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
        settings.check(name=name, cache=cache, **self._settings)
        if timeout is not None:
            settings.check(timeout=self.timeout)
        settings.check_private(base_url=base_url, api_key=api_key)
        if lacking := [key for key in self._settings if key not in self._OPTIONS]:
            raise ConfigError(
                f"the format of {type(self).__name__} has no {' or '.join(lacking)}: "
                "if this server has a field for it, pass that in extra="
            )
        self._cache_control = settings.cache_control(cache)
        self._extra = settings.Extra(extra or {}, self._FORMAT)
        self._extra_secrets = list(redaction.in_fields(extra))
        self.max_tokens = self._output_limit(self._extra.limit or max_tokens)
        self._headers = dict(headers or {})
        self._find_server = partial(
            find_server, self._CONVENTION, base_url, self._PATH, api_key, self._headers
        )
        self._locate()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r} at {self._server.endpoint.address})"

    def body(self, messages: Sequence[Message], request: Request) -> dict[str, Any]:
        """Returns the JSON body that a call would send, without sending it."""
        schema = request.output_schema
        if schema is not None and not (is_of_an_object(schema) and self._enforces_schema(request)):
            request = with_schema_in_instructions(request)
        messages = as_offered(messages, request, self._schema_rules)
        fields = self._fields(self._origin.own_only(messages), request)
        return self._extra.over(
            {"model": self.name, **fields, "stream": self.stream or None}, request
        )

    def _fingerprint(self) -> str:
        """A digest of all that the settings make of a request, apart from the key."""
        sent = [
            str(self._server.endpoint.url),
            self._headers,
            self.body([Message.user("?")], Request("?")),
        ]
        return hashlib.sha256(ascii(sent).encode()).hexdigest()

    @property
    def _schema_rules(self) -> Rules:
        is_anthropic = self._FORMAT == "anthropic"
        return rules_for(self._server.vendor_name, self.name, is_anthropic=is_anthropic)

    def _output_limit(self, given: int | None) -> int | None:
        return given

    @abstractmethod
    def _fields(self, messages: list[Message], request: Request) -> Json:
        """Returns the format's part of the body. Fields whose value is None are left out."""

    @abstractmethod
    def _enforces_schema(self, request: Request) -> bool:
        """Whether the output schema is sent in a field. If not, it is added to the instructions."""

    @abstractmethod
    async def _ask(self, body: Json, request: Request) -> Reply: ...

    async def _answer(self, messages: Sequence[Message], request: Request) -> Reply:
        self._require_server()
        try:
            reply = await self._ask(self.body(messages, request), request)
        except ModelError as error:
            if looser := unenforced(request, error):
                return await self._answer(messages, looser)
            if error.code != failures.STALE_REASONING or not self._origin.made_any(messages):
                raise
            # Old signatures are invalid after a change of instructions, tools or keys, or once the
            # transcript is shortened. Ask again without the signed blocks.
            restart_stream()
            bare = [replace(message, native=None) for message in messages]
            reply = self._origin.as_fresh_start(await self._ask(self.body(bare, request), request))
        return replace(as_declared(reply, request, self._schema_rules), answered_by=self.identity)

    async def _post(self, body: Json, reader: transport.ReplyReader, request: Request) -> Reply:
        endpoint = self._server.endpoint
        return await transport.post(endpoint, body, reader, self.timeout, resend=request.resend)

    def _given(self, *settings: str) -> Json:
        return {name: self._settings.get(name) for name in settings}

    def _require_server(self) -> None:
        if self._server.missing_key:
            try:
                self._locate()  # The environment may have been loaded since the model was made.
            except ConfigError as error:
                raise ModelError(str(error), code="invalid_setting", sent=False) from None
        # This comes first, so that a test fails alike on machines with and without a key.
        refusals.require_loopback(self.name, self._server.endpoint.host)
        if variable := self._server.missing_key:
            raise ModelError(
                f"there is no API key for {self._server.endpoint.host}: "
                f"set {variable}, or pass api_key=",
                code="missing_api_key",
                sent=False,
            )

    def _locate(self) -> None:
        self._server = endpoint, vendor = self._find_server()
        endpoint.secrets.add(self._extra_secrets)
        self._origin = Origin(f"{self._FORMAT}@{endpoint.address}", self.name)
        asked = self._extra.over({}, Request())
        self.identity = Identity(
            vendor.name if vendor else self._FORMAT.partition("-")[0],
            self.name,
            None if self._extra.lifts_limit else self.max_tokens,
            {names.SERVER_ADDRESS: endpoint.host, names.SERVER_PORT: endpoint.port},
            {
                names.OPENAI_API_TYPE: self._API_TYPE,
                names.REQUEST_STREAM: self.stream or None,
                **{span: self._settings.get(key) for key, span in names.REQUEST_SAMPLING.items()},
            },
            tier=as_text(asked.get("speed") or asked.get("service_tier")) or None,
            may_cache_for_an_hour=bool(_HOURS.search(json.dumps([self._cache_control, asked]))),
        )
