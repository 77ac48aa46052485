"""A command's files, carried over the API when its node is elsewhere."""

import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import typer

from gpumarket.cli.display.job import Meter
from gpumarket.cli.display.output import advise
from gpumarket.cli.options.common import job_at
from gpumarket.client.home import typed_path
from gpumarket.records.errors import BadInput, CannotDo
from gpumarket.schema.fields import Json
from gpumarket.schema.jobs import JobJson

if TYPE_CHECKING:
    from gpumarket.client.client import Client
    from gpumarket.client.files import Files
    from gpumarket.jobs.preview import Preview
    from gpumarket.jobs.transfer import Progress

T = TypeVar("T")

_PAUSE_S = 5
_LOOK_EVERY_S = 0.5


def ordered(client: "Client", order: Json, place: Callable[[Json, str], T]) -> T:
    """Places an order, after uploading its files if the node is elsewhere. It shows how far the node has read them."""
    from gpumarket.client.transport.backend import blocking
    from gpumarket.client.transport.caller import new_key

    def watch() -> None:
        with closing(Meter()) as meter, suppress(BadInput, CannotDo):
            while not is_placed.wait(_LOOK_EVERY_S):
                meter.show(client.reading(key))

    key, is_placed = new_key(), threading.Event()
    if order.keys() & {"inputs", "outputs", "data"}:
        with _files(client, "inputs") as files:
            order = blocking((files.staged_batch if "each" in order else files.staged)(order, key))
    if not order.keys() & {"inputs", "data", "send_image", "resume"}:
        return place(order, key)
    (watcher := threading.Thread(target=watch, daemon=True)).start()
    try:
        return place(order, key)
    finally:
        is_placed.set()
        watcher.join(_LOOK_EVERY_S)


def with_results_home(client: "Client", job: JobJson, folder: str | Path | None) -> JobJson:
    if job["results"] != "staged" or not folder:
        return job
    try:
        _copy(client, "jobs", job["id"], typed_path(folder), "/out", put=False)
    except BaseException:
        advise(f"The job's /out waits on the node for a week: gpumarket cp {job['id'][:8]}:/out DIR")
        raise
    return client.job(job["id"])


def fetch_results(client: "Client", batch_id: str, folder: Path) -> None:
    from gpumarket.client.transport.backend import blocking

    with _files(client, "results") as files:
        blocking(files.get_results(batch_id, folder))


def copy(
    client: "Client", source: str, target: str, is_remote: re.Pattern[str], kind: str, rank: int | None = None
) -> Json:
    """Between this machine and one of the `kind`, jobs or volumes, whose name and path the pattern finds."""
    there = [None if Path(text).drive else is_remote.fullmatch(text) for text in (source, target)]
    if not (found := there[0] or there[1]) or all(there) or not (source and target):
        example = "a job, written like 3f9a:/out" if kind == "jobs" else "a volume, written like work:/"
        raise BadInput(f"one of the two must be in {example}, and the other on this machine.")
    local = typed_path(source if there[1] else target).absolute()
    if there[0] and target.endswith(("/", os.sep)):
        local.mkdir(parents=True, exist_ok=True)
    remote = found[2] if found[2].startswith("/") else f"{'/in' * (kind == 'jobs')}/{found[2]}"
    if there[1] and remote.endswith("/") and local.is_file():
        remote += local.name
    return _copy(client, kind, job_at(client, found[1], rank), local, remote, put=bool(there[1]))


def _copy(client: "Client", kind: str, name: str, local: Path, remote: str, *, put: bool) -> Json:
    """What was copied. A node on this machine does it itself."""
    from gpumarket.client.transport.backend import blocking

    if not client.caller.address.home:
        with _files(client, "files") as files:
            if kind == "volumes":
                done = blocking(files.copy_volume(name, local, remote, put=put))
            else:
                done = blocking(files.put(name, local, remote) if put else files.get(name, remote, local))
        return {"files": done.files, "bytes": done.total, "moved": done.moved, "left_out": done.left_out}
    order = {"put": put, "local": str(local), "remote": remote}
    with closing(client.session(name, "copy", order, kind)) as session, closing(Meter()) as meter:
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
