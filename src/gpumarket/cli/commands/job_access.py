"""Commands that reach into a job: its shell, its files and its ports."""

import os
import re
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpumarket.cli.actions.file_transfer import copy
from gpumarket.cli.display.job import Output
from gpumarket.cli.display.output import advise, counted, print_result, say
from gpumarket.cli.options.common import AsJson, Job, client_of
from gpumarket.records.errors import BadInput, CannotDo, quoted
from gpumarket.records.jsontext import dump_json

if TYPE_CHECKING:
    from gpumarket.client.transport.websocket import Session

_IN_A_JOB = re.compile(r"((?:sha256:)?[0-9a-f]{1,64}):(.*)", re.DOTALL)


def execute(
    context: typer.Context,
    job: Job,
    command: Annotated[
        list[str] | None, typer.Argument(metavar="-- COMMAND", help="Without one, a shell.")
    ] = None,
    terminal: Annotated[
        bool | None,
        typer.Option("--tty/--no-tty", "-t/-T", help="Give it a terminal. Default: if you have one."),
    ] = None,
) -> None:
    """Run another command in a running job, and exit with its code.

    Example: gpumarket exec 3f9a -- nvidia-smi
    """
    if terminal is None:
        terminal = sys.stdin.isatty() and sys.stdout.isatty()
    order = {
        "command": command or ["sh", "-c", "exec $(command -v bash || echo sh)"],
        **(_size() if terminal else {}),
    }
    outputs = {1: Output(sys.stdout), 2: Output(sys.stderr)}
    with (
        closing(client_of(context).session(job, "exec", order)) as session,
        _raw(session) if terminal else nullcontext(),
        closing(outputs[1]),
        closing(outputs[2]),
    ):
        threading.Thread(target=_feed, args=[session], daemon=True).start()
        for message in session:
            if isinstance(message, dict):
                raise typer.Exit(message["exit_code"])
            if terminal:
                sys.stdout.buffer.write(message[1:])
                sys.stdout.buffer.flush()
            else:
                outputs[2 if message[:1] == b"\2" else 1].write(message[1:])
    raise CannotDo("no_answer", "the job has stopped.")


def cp(
    context: typer.Context,
    source: Annotated[
        str, typer.Argument(help="A file or folder here, or JOB:/out/PATH.", show_default=False)
    ],
    target: Annotated[str, typer.Argument(help="The same, on the other side.", show_default=False)],
    as_json: AsJson = False,
) -> None:
    """Copy to or from a job's /in, /out or /checkpoint. An interrupted copy resumes when you run it again.

    A folder's contents go into the target. Every file is verified.

    Example: gpumarket cp 3f9a:/out/model.pt .
    """
    there = [_IN_A_JOB.fullmatch(text) for text in (source, target)]
    if not (found := there[0] or there[1]) or all(there) or not (source and target):
        raise BadInput(
            "one of the two must be in a job, written like 3f9a:/out, and the other on this machine."
        )
    local = Path(source if there[1] else target).expanduser().absolute()
    if there[0] and target.endswith("/"):
        local.mkdir(parents=True, exist_ok=True)
    remote = found[2] if found[2].startswith("/") else f"/in/{found[2]}"
    if there[1] and remote.endswith("/") and local.is_file():
        remote += local.name
    done = copy(client_of(context), found[1], local, remote, put=bool(there[1]))
    print_result(done, f"Copied {counted(done['files'], 'file')}, {done['bytes']:,} bytes.", as_json)


def forward(
    context: typer.Context,
    job: Job,
    ports: Annotated[
        str, typer.Argument(metavar="[LOCAL:]PORT", help="The job's port. LOCAL 0 picks a free one.")
    ],
    as_json: AsJson = False,
) -> None:
    """Open a job's port on this machine's loopback, until Ctrl-C or the job's end.

    Example: gpumarket forward 3f9a 8888
    """
    found = re.fullmatch("(?:([0-9]{1,5}):)?([0-9]{1,5})", ports)
    if not found:
        raise BadInput(f"{quoted(ports)} is not a port, or two with a colon between.")
    local_port, order, client = int(found[1] or found[2]), {"port": int(found[2])}, client_of(context)
    if local_port > 65_535:
        raise BadInput(f"{local_port} is not a port. The highest is 65535.")
    on_the_node = {"local_port": local_port} if client.caller.address.home else {}
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        for message in stack.enter_context(closing(client.session(job, "forward", order | on_the_node))):
            if "warning" in message:
                _warn(message["warning"])
                continue
            if not on_the_node:
                from gpumarket.client.transport.forwarding import forwarding

                connect = partial(client.session, job, "connect", order)
                message["local_port"] = stack.enter_context(forwarding(local_port, connect, _warn))
            told = f"127.0.0.1:{message['local_port']} leads to the job's port {found[2]}."
            say(dump_json(message) if as_json else told)
        advise("The job has ended.")


def _warn(cause: str) -> None:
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


@contextmanager
def _raw(session: "Session") -> Iterator[None]:
    """Every key goes to the job, Ctrl-C too."""
    import termios
    import tty

    # In a thread, since the signal may come while this one is sending.
    signal.signal(
        signal.SIGWINCH, lambda *_: threading.Thread(target=session.send, args=[_size()], daemon=True).start()
    )
    saved = termios.tcgetattr(0) if sys.stdin.isatty() else None
    if saved:
        tty.setraw(0, termios.TCSANOW)
    try:
        yield
    finally:
        if saved:
            termios.tcsetattr(0, termios.TCSADRAIN, saved)
