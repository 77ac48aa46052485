"""Commands that reach into a job: its shell, its files and its ports."""

import re
import sys
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import Annotated

import typer

from gpumarket.cli.actions.file_transfer import copy
from gpumarket.cli.actions.job_sessions import run_shell, warn
from gpumarket.cli.display.output import advise, counted, print_result, say
from gpumarket.cli.options.common import AsJson, Job, Rank, client_of, job_at
from gpumarket.records.errors import BadInput, quoted
from gpumarket.records.jsontext import dump_json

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
    rank: Rank = None,
) -> None:
    """Run another command in a running job, and exit with its code.

    Example: gpumarket exec 3f9a -- nvidia-smi
    """
    if terminal is None:
        terminal = sys.stdin.isatty() and sys.stdout.isatty()
    client = client_of(context)
    raise typer.Exit(run_shell(client, job_at(client, job, rank), command, terminal=terminal))


def cp(
    context: typer.Context,
    source: Annotated[
        str, typer.Argument(help="A file or folder here, or JOB:/out/PATH.", show_default=False)
    ],
    target: Annotated[str, typer.Argument(help="The same, on the other side.", show_default=False)],
    rank: Rank = None,
    as_json: AsJson = False,
) -> None:
    """Copy to or from a job's /in, /out or /checkpoint. An interrupted copy resumes when you run it again.

    A folder's contents go into the target. Every file is verified.

    Example: gpumarket cp 3f9a:/out/model.pt .
    """
    done = copy(client_of(context), source, target, _IN_A_JOB, "jobs", rank)
    print_result(done, f"Copied {counted(done['files'], 'file')}, {done['bytes']:,} bytes.", as_json)


def forward(
    context: typer.Context,
    job: Job,
    ports: Annotated[
        str, typer.Argument(metavar="[LOCAL:]PORT", help="The job's port. LOCAL 0 picks a free one.")
    ],
    rank: Rank = None,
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
    job = job_at(client, job, rank)
    on_the_node = {"local_port": local_port} if client.caller.address.home else {}
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        for message in stack.enter_context(closing(client.session(job, "forward", order | on_the_node))):
            if "warning" in message:
                warn(message["warning"])
                continue
            if not on_the_node:
                from gpumarket.client.transport.forwarding import forwarding

                connect = partial(client.session, job, "connect", order)
                message["local_port"] = stack.enter_context(forwarding(local_port, connect, warn))
            told = f"127.0.0.1:{message['local_port']} leads to the job's port {found[2]}."
            say(dump_json(message) if as_json else told)
        advise("The job has ended.")
