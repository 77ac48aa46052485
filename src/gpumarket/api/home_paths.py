"""Keeps the path of the node's home from named tokens, in whatever answer or error it would appear."""

import json
import re
from pathlib import Path

from starlette.datastructures import MutableHeaders
from starlette.types import Message, Send


class HomePaths:
    def __init__(self, home: Path) -> None:
        spellings = (json.dumps(str(home.absolute()), ensure_ascii=flag)[1:-1] for flag in (True, False))
        either = "|".join(map(re.escape, spellings)).encode(errors="replace")
        # Only before one of the node's own folders. Otherwise a home at /data would change a job's /data/set.
        self._stage = re.compile(rb"(?:%b)/staged/of-\w+/([\w-]+)/(?:in|out)" % either)
        self._other = re.compile(rb"(?:%b)(?=/(?:staged|jobs|sandbox)/|/node\.)" % either)

    def hiding(self, send: Send) -> Send:
        start: Message | None = None

        async def hide(message: Message) -> None:
            nonlocal start
            if message["type"] == "http.response.start" and "content-length" in MutableHeaders(scope=message):
                start = message  # Its length is known only with its body, which comes whole.
                return
            if message["type"] == "http.response.body":
                message = {**message, "body": self._hidden(message.get("body", b""))}
            elif message.get("text"):
                message = {**message, "text": self._hidden(message["text"].encode()).decode()}
            if start:
                MutableHeaders(scope=start)["content-length"] = str(len(message["body"]))
                await send(start)
                start = None
            await send(message)

        return hide

    def _hidden(self, data: bytes) -> bytes:
        return self._other.sub(b"HOME", self._stage.sub(rb"staged:\1", data))
