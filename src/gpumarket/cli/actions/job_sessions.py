"""A shell in a job, on this terminal, and a job's port on this machine's loopback."""

import os
import sys
import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from functools import partial
from typing import TYPE_CHECKING

from gpumarket.cli.actions.terminal import raw_terminal
from gpumarket.cli.display.job import Output
from gpumarket.cli.display.output import advise
from gpumarket.records.errors import CannotDo

if TYPE_CHECKING:
    from gpumarket.client.client import Client
    from gpumarket.client.transport.websocket import Session


def run_shell(client: "Client", job: str, command: Sequence[str] | None, *, terminal: bool) -> int:
    """Returns its exit code."""
    order = {
        "command": command or ["sh", "-c", "exec $(command -v bash || echo sh)"],
        **(_size() if terminal else {}),
    }
    outputs = {1: Output(sys.stdout), 2: Output(sys.stderr)}
    with (
        closing(client.session(job, "exec", order)) as session,
        raw_terminal(lambda: session.send(_size())) if terminal else nullcontext(),
        closing(outputs[1]),
        closing(outputs[2]),
    ):
        threading.Thread(target=_feed, args=[session], daemon=True).start()
        for message in session:
            if isinstance(message, dict):
                return int(message["exit_code"])
            if terminal:
                sys.stdout.buffer.write(message[1:])
                sys.stdout.buffer.flush()
            else:
                outputs[2 if message[:1] == b"\2" else 1].write(message[1:])
    raise CannotDo("no_answer", "the job has stopped.")


def open_port(client: "Client", job: str, port: int, local_port: int) -> AbstractContextManager[int]:
    """It prints no warnings, since a shell has the terminal."""
    from gpumarket.client.transport.forwarding import forwarding

    return forwarding(local_port, partial(client.session, job, "connect", {"port": port}), lambda _: None)


def warn(cause: str) -> None:
    advise(f"A connection failed: {cause}")


def _feed(session: "Session") -> None:
    with suppress(OSError):
        while data := os.read(0, 65_536):
            session.send(data)
    session.send(b"")


def _size() -> dict[str, int]:
    import shutil

    columns, rows = shutil.get_terminal_size()
    return {"rows": rows, "columns": columns}
