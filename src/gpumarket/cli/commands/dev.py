"""`dev`: a card to work on, with a volume, a shell and Jupyter."""

import secrets
import signal
import sys
from contextlib import ExitStack, closing, suppress
from typing import TYPE_CHECKING, Annotated, cast
from urllib.parse import quote

import typer

from gpumarket.cli.actions.file_transfer import ordered
from gpumarket.cli.actions.follow_jobs import conclude, follow_jobs, stop_job
from gpumarket.cli.actions.job_sessions import open_port, run_shell
from gpumarket.cli.actions.no_match import explain_book
from gpumarket.cli.display.job import JobScreen, Transcript
from gpumarket.cli.display.output import advise, print_result, usd
from gpumarket.cli.options.common import AsJson, client_of
from gpumarket.cli.options.order import takes_order
from gpumarket.lease.jobs.mounts import read_volume
from gpumarket.records.errors import BadInput, CannotDo
from gpumarket.records.units import HOUR_MS, format_duration
from gpumarket.schema.fields import Json
from gpumarket.schema.jobs import JobJson
from gpumarket.schema.orders import RunJson

if TYPE_CHECKING:
    from gpumarket.client.client import Client

_USUAL: Json = {"volumes": ["dev:/work"], "idle_ms": 30 * 60_000, "term_ms": 12 * HOUR_MS, "entrypoint": ""}
_JUPYTER_PORT = 8888
_FIND_JUPYTER = "command -v jupyter-lab || command -v jupyter-notebook"
_BOX = f""": dev box
if jupyter=$({_FIND_JUPYTER}); then
"$jupyter" --ip=127.0.0.1 --port={_JUPYTER_PORT} --no-browser --allow-root &
fi; trap exit TERM; while :; do sleep 3600 & wait $!; done"""


@takes_order(RunJson, without=("lease", "resume", "retry", "prepay_ms", "entrypoint"), has_project=True)
def dev(
    context: typer.Context,
    order: Json,
    detach: Annotated[bool, typer.Option("--detach", help="Return once it runs, with no shell.")] = False,
    as_json: AsJson = False,
) -> None:
    """Rent a card to work on. You get a shell in a volume, and Jupyter's URL if the image has Jupyter.

    Unless you say otherwise it has the volume dev:/work, and ends after 30m idle or 12h in all.
    While it runs, the same command opens another shell in it.

    Example: gpumarket dev --gpu 4090 --image pytorch/pytorch --volume thesis:/work
    """
    client, order = client_of(context), _USUAL | order
    work = next((each for each in map(read_volume, order["volumes"]) if each.mount.is_writable), None)
    writers = (each["writer"] for each in client.volumes() if work and each["name"] == work.volume)
    boxes = (job for job in map(client.job, filter(None, writers)) if job["command"][-1:] == [_BOX])
    if job := next(boxes, None):
        advise(f"The box {job['id'][:8]} has this volume, so this joins it as it is.")
        with closing(JobScreen(all_to_stderr=True)) as screen:
            screen.events_shown = len(job["events"])
            (job,) = follow_jobs(client, {job["id"]: screen}, until_running=True)
    else:
        job = _start(context, client, {"workdir": work.mount.path} | order if work else order)
    if job["state"] != "running":
        conclude(job, as_json)
        raise typer.Exit(1)
    name, token, has_shell = (
        job["id"][:8],
        _jupyter_token(client, job),
        sys.stdin.isatty() and not (detach or as_json),
    )
    with ExitStack() as stack:
        port = _forward(stack, client, job) if token and has_shell else _JUPYTER_PORT
        url = token and f"http://127.0.0.1:{port}/?token={token}"
        if not has_shell:
            print_result({**job, "jupyter_url": url}, job["id"], as_json)
            advise(f"For a shell: gpumarket ssh {name}")
        if url:
            advise(f"Jupyter: {url}" + f" while this runs: gpumarket forward {name} {port}" * (not has_shell))
        advise(
            f"It ends after {format_duration(job['idle_ms'] or 0)} idle. For editors: gpumarket ssh-config {name}"
        )
        if has_shell:
            with suppress(CannotDo):
                run_shell(client, job["id"], None, terminal=True)
    if (lease := client.lease(job["lease"] or ""))["state"] == "running":
        return advise(
            f"The box goes on, at ${usd(lease['usd_per_hour'])} an hour. To end it now: gpumarket stop {name}"
        )
    (screen := Transcript()).events_shown = len(job["events"])
    return conclude(follow_jobs(client, {job["id"]: screen})[0], False)


def _start(context: typer.Context, client: "Client", order: Json) -> JobJson:
    if context.meta.get("command"):
        raise BadInput("dev takes no command. Run it in the shell that you get, or use `gpumarket run`.")
    order["command"] = ["sh", "-c", _BOX]
    order["secrets"] = {"JUPYTER_TOKEN": secrets.token_hex(24), **order.get("secrets", {})}
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    job = ordered(client, order, lambda sent, key: client.run(cast(RunJson, sent), key, None))
    with client.attending(job["id"]), closing(JobScreen(all_to_stderr=True)) as screen:
        try:
            (job,) = follow_jobs(client, {job["id"]: screen}, until_running=True)
        except KeyboardInterrupt:
            conclude(stop_job(client, job["id"], screen), False)
            raise typer.Exit(130) from None
    if job["reason"] == "no_match":
        explain_book(client, order)
    return job


def _jupyter_token(client: "Client", job: JobJson) -> str | None:
    """It comes from the seller's machine, so only what a token may have is kept."""
    order = {"command": ["sh", "-c", f'({_FIND_JUPYTER}) >/dev/null && printf %s "$JUPYTER_TOKEN"']}
    with closing(client.session(job["id"], "exec", order)) as session:
        said = session.receive()
    return quote(said[1:257], safe="") if isinstance(said, bytes) and said[:1] == b"\1" else None


def _forward(stack: ExitStack, client: "Client", job: JobJson) -> int:
    try:
        return stack.enter_context(open_port(client, job["id"], _JUPYTER_PORT, _JUPYTER_PORT))
    except CannotDo:
        return stack.enter_context(open_port(client, job["id"], _JUPYTER_PORT, 0))
