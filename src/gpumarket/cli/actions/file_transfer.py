"""A command's files, carried over the API when its node is elsewhere."""

import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from gpumarket.cli.display.job import Meter
from gpumarket.cli.display.output import advise
from gpumarket.schema.fields import Json
from gpumarket.schema.jobs import JobJson

if TYPE_CHECKING:
    from gpumarket.client.client import Client
    from gpumarket.client.files import Files
    from gpumarket.jobs.preview import Preview
    from gpumarket.jobs.transfer import Progress

_PAUSE_S = 5


def with_files_sent(client: "Client", order: Json, key: str | None = None) -> Json:
    """The order of a job or a bid, as its node can take it."""
    from gpumarket.client.transport.backend import blocking
    from gpumarket.client.transport.caller import new_key

    with _files(client, "inputs") as files:
        return blocking(files.staged(order, key or new_key()))


def with_results_home(client: "Client", job: JobJson, folder: str | Path | None) -> JobJson:
    if job["results"] != "staged" or not folder:
        return job
    try:
        copy(client, job["id"], Path(folder).expanduser(), "/out", put=False)
    except BaseException:
        advise(f"The job's /out waits on the node for a week: gpumarket cp {job['id'][:8]}:/out DIR")
        raise
    return client.job(job["id"])


def copy(client: "Client", job: str, local: Path, remote: str, *, put: bool) -> Json:
    """What was copied. A node on this machine does it itself."""
    from gpumarket.client.transport.backend import blocking

    if not client.caller.address.home:
        with _files(client, "files") as files:
            done = blocking(files.put(job, local, remote) if put else files.get(job, remote, local))
        return {"files": done.files, "bytes": done.total, "moved": done.moved, "left_out": done.left_out}
    order = {"put": put, "local": str(local), "remote": remote}
    with closing(client.session(job, "copy", order)) as session, closing(Meter()) as meter:
        while "files" not in (message := session.receive()):
            meter.show(message)
    _name_left_out(message["left_out"])
    return dict(message)


@contextmanager
def _files(client: "Client", what: str) -> Iterator["Files"]:
    from gpumarket.client.files import Files

    left_out: set[str] = set()

    def show(progress: "Progress") -> None:
        meter.show({"what": what, "done": progress.done, "total": progress.total})
        left_out.update(progress.left_out)

    with closing(Meter()) as meter:
        yield Files(client.caller, show, _warn)
    _name_left_out(sorted(left_out))


def _warn(found: "Preview") -> None:
    for line in (*found.warnings(for_shell=True), found.summary()):
        advise(line)
    if found.secrets and sys.stderr.isatty():
        try:
            advise(f"It goes ahead in {_PAUSE_S} s. Ctrl-C stops it.")
            time.sleep(_PAUSE_S)
        except KeyboardInterrupt:
            advise("Nothing was sent or rented.")
            raise typer.Exit(130) from None


def _name_left_out(names: list[str]) -> None:
    if names:
        advise(f"Left out, as special files or links that lead outside: {', '.join(names)}")
