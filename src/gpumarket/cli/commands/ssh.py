"""Commands that let OpenSSH, and editors that use it, reach a job."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
from functools import partial
from typing import Annotated

import typer

from gpumarket.cli.display.output import advise, print_json
from gpumarket.cli.options.common import AsJson, Job, Rank, client_of
from gpumarket.records.errors import BadInput, CannotDo


def ssh(
    context: typer.Context,
    job: Job,
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="-- [SSH OPTIONS] [COMMAND]", help="For ssh, such as -L 6006:localhost:6006."),
    ] = None,
    stdio: Annotated[
        bool, typer.Option("--stdio", help="Be the server, on standard input and output, as a ProxyCommand.")
    ] = False,
    rank: Rank = None,
) -> None:
    """Open a shell in a running job with OpenSSH. Its image needs no SSH server.

    Example: gpumarket ssh 3f9a
    """
    client = client_of(context)
    if (found := client.job(job, rank))["state"] != "running":
        raise CannotDo("not_running", f"the job is {found['state']}.")
    if stdio:
        from gpumarket.cli.ssh.server import serve_on_stdio

        serve_on_stdio(partial(client.session, found["id"]))
        return
    if not (program := shutil.which("ssh")):
        raise CannotDo(
            "no_ssh", f"OpenSSH's ssh is not installed. Without it: gpumarket exec {found['id'][:8]}"
        )
    options = [f"-o{name}={value}" for name, value in _settings(context, found["id"]).items()]
    token = {} if client.caller.address.home else {"GPUMARKET_TOKEN": client.caller.address.token}
    arguments, env = [*options, _host(found["id"]), *(words or ())], {**os.environ, **token}
    if sys.platform == "win32":  # There, exec would give the prompt back while ssh still runs.
        signal.signal(signal.SIGINT, lambda *_: None)
        raise typer.Exit(subprocess.run([program, *arguments], env=env).returncode)
    os.execve(program, ["ssh", *arguments], env)


def ssh_config(context: typer.Context, job: Job, rank: Rank = None, as_json: AsJson = False) -> None:
    """Print a Host block for a job, for ~/.ssh/config or for -F. scp, sftp, rsync and editors then reach it.

    Example: gpumarket ssh-config 3f9a
    """
    client = client_of(context)
    if (found := client.job(job, rank))["state"] not in ("pending", "running"):
        raise CannotDo("not_running", f"the job is {found['state']}.")
    lines = (f"  {name} {value}\n" for name, value in _settings(context, found["id"]).items())
    config = f"Host {(host := _host(found['id']))}\n{''.join(lines)}"
    if as_json:
        print_json({"host": host, "config": config})
    else:
        sys.stdout.write(config)
    if not client.caller.address.home:
        advise("The block has no token. Set GPUMARKET_TOKEN for whatever runs ssh.")


def _host(job_id: str) -> str:
    return f"gpumarket-{job_id[:8]}"


def _settings(context: typer.Context, job_id: str) -> dict[str, str]:
    """The server is a child of ssh itself, with a new key each time, so there is no host key to check."""
    address = client_of(context).caller.address
    node = ("--home", str(address.home)) if address.home else ("--url", address.url)
    join = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
    command = join([sys.executable, "-P", "-m", "gpumarket", *node, "ssh", "--stdio", job_id])
    if "\n" in command:
        raise BadInput("ssh's settings cannot hold a path with a line break.")
    return {
        "ProxyCommand": command.replace("%", "%%"),
        "StrictHostKeyChecking": "no",
        "UserKnownHostsFile": os.devnull,
        "ForwardAgent": "no",
        "ForwardX11": "no",
        "LogLevel": "ERROR",
    }
