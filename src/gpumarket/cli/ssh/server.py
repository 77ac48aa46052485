"""Serves one SSH connection on standard input and output. It listens nowhere, so nobody else can reach it."""

import asyncio
import os
import socket
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

import asyncssh

from gpumarket.cli.ssh.async_session import AsyncSession, OpenSession, async_session
from gpumarket.cli.ssh.sftp import ShellFiles
from gpumarket.records.errors import BadInput, CannotDo

_MAX_THREADS = 512  # Each channel waits in up to two.
_READ_BYTES = 2**17
_LOOPBACK = ("localhost", "127.0.0.1", "::1", "0.0.0.0", "job")
# No login shell, whose profile would replace the PATH of the image.
_SHELL = '[ -z "$1" ] || export TERM="$1"; shift; exec "$(command -v bash || echo sh)" "$@"'
_ENDED = (asyncssh.Error, OSError)


def serve_on_stdio(open_session: OpenSession) -> None:
    ours, theirs = socket.socketpair()
    threading.Thread(target=_copy, args=[partial(os.read, 0), theirs.send, theirs], daemon=True).start()
    threading.Thread(target=_copy, args=[theirs.recv, partial(os.write, 1), theirs], daemon=True).start()
    asyncio.run(_serve(ours, open_session))


async def _serve(end: socket.socket, open_session: OpenSession) -> None:
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_MAX_THREADS))
    with suppress(*_ENDED):
        connection = await asyncssh.run_server(
            end,
            config=None,
            server_factory=partial(_Server, open_session),
            server_host_keys=[asyncssh.generate_private_key("ssh-ed25519")],
            process_factory=partial(_run, open_session),
            sftp_factory=partial(ShellFiles, open_session),
            allow_scp=True,
            encoding=None,
            line_editor=False,
            agent_forwarding=False,
            gss_host=None,
        )
        await connection.wait_closed()


def _copy(read: Callable[[int], bytes], write: Callable[[bytes], int], end: socket.socket) -> None:
    """It takes functions, since on Windows `os.read` and `os.write` do not work on a socket."""
    with suppress(OSError):
        while data := read(_READ_BYTES):
            while data:
                data = data[write(data) :]
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)


class _Server(asyncssh.SSHServer):
    def __init__(self, open_session: OpenSession) -> None:
        self._open_session = open_session

    def begin_auth(self, username: str) -> bool:
        """Whoever could start this process has the node's token."""
        return False

    def connection_requested(self, dest_host: str, dest_port: int, orig_host: str, orig_port: int) -> Any:
        return dest_host in _LOOPBACK and partial(_forward, self._open_session, dest_port)


async def _run(open_session: OpenSession, process: "asyncssh.SSHServerProcess[bytes]") -> None:
    if process.subsystem:
        return process.exit(127)
    columns, rows, *_ = process.term_size
    words = [
        "sh",
        "-c",
        _SHELL,
        "sh",
        process.term_type or "",
        *(["-c", process.command] if process.command else []),
    ]
    size = (
        {}
        if process.term_type is None
        else {"rows": min(rows or 24, 9999), "columns": min(columns or 80, 9999)}
    )
    code = 255
    try:
        async with async_session(open_session, "exec", {"command": words, **size}) as session:
            feeding = asyncio.create_task(_feed(process.stdin, session))
            try:
                while isinstance(message := await session.receive(), bytes):
                    (output := process.stderr if message[:1] == b"\2" else process.stdout).write(message[1:])
                    await output.drain()
            finally:
                feeding.cancel()
            code = message["exit_code"] if message else code
    except (BadInput, CannotDo) as error:
        with suppress(*_ENDED):
            process.stderr.write(f"gpumarket: {error}\r\n".encode())
    except _ENDED:
        pass
    return process.exit(code)


async def _feed(reader: "asyncssh.SSHReader[bytes]", session: AsyncSession) -> None:
    data: bytes | None = None
    while data != b"":
        try:
            await session.send(data := await reader.read(_READ_BYTES))
        except asyncssh.TerminalSizeChanged as size:
            await session.send({"rows": min(size.height, 9999), "columns": min(size.width, 9999)})
        except (asyncssh.BreakReceived, asyncssh.SignalReceived):
            pass
        except _ENDED:
            return await session.close()
    return None


async def _forward(
    open_session: OpenSession,
    port: int,
    reader: "asyncssh.SSHReader[bytes]",
    writer: "asyncssh.SSHWriter[bytes]",
) -> None:
    with suppress(BadInput, CannotDo, *_ENDED):
        async with async_session(open_session, "connect", {"port": port}) as session:
            feeding = asyncio.create_task(_feed(reader, session))
            try:
                while data := await session.receive():
                    writer.write(data)
                    await writer.drain()
                if data is not None:
                    writer.write_eof()
                    await feeding
            finally:
                feeding.cancel()
    writer.close()
