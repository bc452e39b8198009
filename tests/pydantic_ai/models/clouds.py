"""Gemini, Vertex and Bedrock on loopback, for their real SDKs to call with made-up credentials."""

import json
import struct
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

SECRET = "made-up-secret-0123456789"
AWS_KEYS = ("made-up-id", "made-up-signing-key")
SIGNATURE = "c2lnbmVk"
CLAUDE = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"


class Says(NamedTuple):
    """A reply, for which 100 tokens are read (40 from the cache) and 30 written."""

    text: str = ""
    call: tuple[str, dict] | None = None
    finish: str = "stop"
    """Also "length" or "filter", or "cut" or "error" to break a stream off."""


class Refuses(NamedTuple):
    status: int
    message: str = "no"


class Sent(NamedTuple):
    path: str
    headers: dict
    body: dict


class Cloud:
    """Gives `answers` in order. An answer may be a function of what was sent."""

    def __init__(self):
        self.answers, self.sent, self._clients = [], [], []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.cloud = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        for client in self._clients:
            client.close()
        self._server.shutdown()
        self._server.server_close()

    def model(self, kind, name=None):
        if kind == "bedrock":
            from pydantic_ai.models.bedrock import BedrockConverseModel
            from pydantic_ai.providers.bedrock import BedrockProvider

            provider = BedrockProvider(
                base_url=self.url,
                region_name="us-east-1",
                aws_access_key_id=AWS_KEYS[0],
                aws_secret_access_key=AWS_KEYS[1],
                aws_session_token=SECRET,
            )
            model = BedrockConverseModel(name or CLAUDE, provider=provider)
            self._clients.append(model.client)
        else:
            from google.genai.types import HttpRetryOptions
            from google.oauth2.credentials import Credentials
            from pydantic_ai.models.google import GoogleModel
            from pydantic_ai.providers.google import GoogleProvider
            from pydantic_ai.providers.google_cloud import GoogleCloudProvider

            given = {"base_url": self.url, "retry_options": HttpRetryOptions(attempts=3)}
            if kind == "gemini":
                provider = GoogleProvider(api_key=SECRET, **given)
            else:
                provider = GoogleCloudProvider(
                    credentials=Credentials(SECRET), project="made-up", location="global", **given
                )
            model = GoogleModel(name or "gemini-2.5-flash", provider=provider)
        assert model.base_url.startswith(self.url)
        return model


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        cloud = self.server.cloud
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        cloud.sent.append(sent := Sent(self.path, dict(self.headers), body))
        answer = cloud.answers.pop(0) if cloud.answers else Refuses(400, "one request too many")
        answer = answer(sent) if callable(answer) else answer
        write = _bedrock if "/converse" in self.path else _gemini
        status, headers, content = write(answer, "stream" in self.path)
        self.send_response(status)
        for name, value in {**headers, "content-length": len(content)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


def _json(status, document, **headers):
    return status, {"content-type": "application/json", **headers}, json.dumps(document).encode()


def _halves(text):
    return filter(None, [text[: len(text) // 2], text[len(text) // 2 :]])


def _gemini(answer, stream):
    if isinstance(answer, Refuses):
        error = {"code": answer.status, "message": answer.message, "status": "INVALID_ARGUMENT"}
        if answer.status == 429:
            wait = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "7s"}
            error |= {"status": "RESOURCE_EXHAUSTED", "details": [wait]}
        return _json(answer.status, {"error": error})
    parts = [{"text": piece} for piece in _halves(answer.text)]
    if len(parts) > 1 and not stream:
        parts = [{"text": answer.text}]
    if answer.call:
        call = {"name": answer.call[0], "args": answer.call[1]}
        parts.append({"functionCall": call, "thoughtSignature": SIGNATURE})
    usage = {
        "promptTokenCount": 100,
        "cachedContentTokenCount": 40,
        "candidatesTokenCount": 10,
        "thoughtsTokenCount": 20,
        "totalTokenCount": 130,
    }

    def chunk(parts, **more):
        return {"candidates": [{"content": {"role": "model", "parts": parts}, **more}]}

    finish = {"length": "MAX_TOKENS", "filter": "SAFETY"}.get(answer.finish, "STOP")
    last = chunk([] if stream else parts, finishReason=finish) | {"usageMetadata": usage}
    if not stream:
        return _json(200, last)
    failure = {"error": {"code": 503, "message": "overloaded", "status": "UNAVAILABLE"}}
    ending = {"cut": [], "error": [failure]}.get(answer.finish, [last])
    events = (f"data: {json.dumps(e)}\r\n\r\n" for e in [*(chunk([p]) for p in parts), *ending])
    return 200, {"content-type": "text/event-stream"}, "".join(events).encode()


def _bedrock(answer, stream):
    if isinstance(answer, Refuses):
        kinds = {429: "ThrottlingException", 500: "InternalServerException"}
        headers = {"x-amzn-errortype": kinds.get(answer.status, "ValidationException")}
        if answer.status == 429:
            headers["retry-after"] = "7"
        return _json(answer.status, {"message": answer.message}, **headers)
    usual = "tool_use" if answer.call else "end_turn"
    stop = {"length": "max_tokens", "filter": "guardrail_intervened"}.get(answer.finish, usual)
    usage = {"inputTokens": 60, "cacheReadInputTokens": 40, "outputTokens": 30, "totalTokens": 130}
    blocks, events = [], [("messageStart", {"role": "assistant"})]

    def add(block, deltas, start=None):
        index = {"contentBlockIndex": len(blocks)}
        blocks.append(block)
        events.extend([("contentBlockStart", {**index, "start": start})] if start else [])
        events.extend(("contentBlockDelta", {**index, "delta": delta}) for delta in deltas)
        events.append(("contentBlockStop", index))

    if answer.call:
        thought = {"text": "hm", "signature": SIGNATURE}
        deltas = [{"reasoningContent": {key: value}} for key, value in thought.items()]
        add({"reasoningContent": {"reasoningText": thought}}, deltas)
    if answer.text:
        add({"text": answer.text}, [{"text": piece} for piece in _halves(answer.text)])
    if answer.call:
        use = {"toolUseId": "tooluse_1", "name": answer.call[0]}
        deltas = [{"toolUse": {"input": piece}} for piece in _halves(json.dumps(answer.call[1]))]
        add({"toolUse": {**use, "input": answer.call[1]}}, deltas, {"toolUse": use})
    if not stream:
        message = {"role": "assistant", "content": blocks}
        return _json(200, {"output": {"message": message}, "stopReason": stop, "usage": usage})
    ending = {"cut": [], "error": [("serviceUnavailableException", {"message": "overloaded"})]}
    whole = [("messageStop", {"stopReason": stop}), ("metadata", {"usage": usage})]
    frames = (_frame(*event) for event in events + ending.get(answer.finish, whole))
    return 200, {"content-type": "application/vnd.amazon.eventstream"}, b"".join(frames)


def _frame(name, document):
    """One message of AWS's binary event stream."""
    kind = "exception" if name.endswith("Exception") else "event"
    headers = b"".join(
        bytes([len(key)]) + key.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for key, value in ((":message-type", kind), (f":{kind}-type", name))
    )
    payload = json.dumps(document).encode()
    frame = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    frame += struct.pack(">I", zlib.crc32(frame)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))
