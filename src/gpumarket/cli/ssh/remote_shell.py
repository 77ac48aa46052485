"""One shell inside a job that runs many short commands, each for the price of a round trip."""

import asyncio
import errno
import os
import secrets

from gpumarket.cli.ssh.async_session import AsyncSession, OpenSession
from gpumarket.records.errors import BadInput, CannotDo

# `read` takes no byte past its line, so what follows is left for the command.
_LOOP = """export LC_ALL=C; nl='
'; while IFS= read -r line; do
{ said=$(eval "$line" 2>&1 >&3); } 3>&1; printf '%s%s %s%s' "$0" $? "$said" "$0"; done"""
_FRAME_BYTES = 2**17
_MAX_ANSWER_BYTES = 64 * 2**20
_BY_WORDS = {os.strerror(number).lower(): number for number in errno.errorcode}


def word(name: bytes) -> bytes:
    """A path as one word of a line, which no program takes for an option."""
    name = name if name.startswith(b"/") else b"./" + name
    return quote(name)


def quote(text: bytes) -> bytes:
    return b"'" + text.replace(b"'", b"'\\''").replace(b"\n", b"'\"$nl\"'") + b"'"


class RemoteShell:
    def __init__(self, open_session: OpenSession) -> None:
        self._open_session = open_session
        self._session: AsyncSession | None = None
        self._mark = secrets.token_hex(16).encode()
        self._lock = asyncio.Lock()

    async def run(self, script: bytes, data: bytes = b"") -> bytes:
        """What it printed. If it fails, this raises the `OSError` that its message names."""
        if data:  # All of it is read, whatever the script does, or the rest would be taken for commands.
            script = b"head -c %d | { %b; code=$?; cat >/dev/null; exit $code; }" % (len(data), script)
        async with self._lock:
            try:
                output, ending = await self._exchange(script + b"\n" + data)
            except (BadInput, CannotDo) as error:
                raise OSError(errno.EIO, str(error)) from None
        code, _, said = ending.decode(errors="replace").partition(" ")
        if code != "0":
            cause = said.strip().rpartition(": ")[2]
            raise OSError(
                _BY_WORDS.get(cause.lower(), errno.ENOENT if "no such" in cause.lower() else errno.EIO), cause
            )
        return output

    async def close(self) -> None:
        if self._session:
            await self._session.send(b"")
            await self._session.close()

    async def _exchange(self, request: bytes) -> tuple[bytes, bytes]:
        if self._session is None:
            order = {"command": ["sh", "-c", _LOOP, self._mark.decode()]}
            self._session = AsyncSession(await asyncio.to_thread(self._open_session, "exec", order))
        for at in range(0, len(request), _FRAME_BYTES):
            await self._session.send(request[at : at + _FRAME_BYTES])
        answer = bytearray()
        while not (answer.endswith(self._mark) and answer.count(self._mark) == 2):
            if (
                not isinstance(message := await self._session.receive(), bytes)
                or len(answer) > _MAX_ANSWER_BYTES
            ):
                raise CannotDo("no_answer", "the job has stopped, or its image has no sh.")
            answer += message[1:] if message[:1] == b"\1" else b""
        output, ending, _ = bytes(answer).split(self._mark)
        return output, ending
