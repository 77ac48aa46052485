"""Commands that run a job and follow it."""

import signal
from collections.abc import Callable, Iterable
from contextlib import closing, nullcontext, suppress
from typing import TYPE_CHECKING, Annotated, TypeVar, cast

import typer

from gpumarket.cli.actions.file_transfer import ordered, with_results_home
from gpumarket.cli.actions.follow_jobs import catch_up, conclude, exit_code_of, follow_jobs, stop_job
from gpumarket.cli.actions.follow_pools import show_batch_log, show_endpoint_log
from gpumarket.cli.actions.groups import run_group
from gpumarket.cli.actions.no_match import explain_book
from gpumarket.cli.display.job import JobScreen, Transcript, command_in_short
from gpumarket.cli.display.output import advise, print_json, print_list, print_result, print_table
from gpumarket.cli.display.pools import conclude_batch
from gpumarket.cli.options.common import AsJson, Before, Job, Newest, Rank, client_of
from gpumarket.cli.options.order import takes_order
from gpumarket.records.errors import BadInput, CannotDo
from gpumarket.records.units import format_duration
from gpumarket.schema.fields import Json
from gpumarket.schema.jobs import JobJson
from gpumarket.schema.orders import GroupJson, RunJson
from gpumarket.schema.pools import BatchJson

if TYPE_CHECKING:
    from gpumarket.client.client import Client

T = TypeVar("T")


class _RunOptions(RunJson, GroupJson):
    pass


@takes_order(_RunOptions, has_project=True)
def run(
    context: typer.Context,
    order: Json,
    detach: Annotated[
        bool,
        typer.Option(
            "--detach", help="Return once it runs, or with --wait is queued, and leave it to the node."
        ),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Rent the best match, run the command after `--` in a container on it, and stop paying.

    It shows the job's output, brings its results home, and exits with its code. Ctrl-C ends it.
    Options that you do not give are read from gpumarket.toml, if this folder has one.

    Example: gpumarket run --gpu 4090 --image python:3.12 --in ./data --out ./results -- python train.py
    """
    lease, outputs = order.get("lease"), order.get("outputs")
    if order.keys() & GroupJson.__annotations__:
        if lease or "resume" in order:
            raise BadInput(
                f"--{'lease' if lease else 'resume'} is for one machine, so it cannot go with --nodes."
            )
        as_a_bid = {
            "keep" if name == "retry" else name: value for name, value in order.items() if name != "lease"
        }
        return run_group(context, as_a_bid, detach=detach, as_json=as_json)
    client = client_of(context)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    job = ordered(client, order, lambda sent, key: client.run(cast(RunJson, sent), key, None))
    if "resume" in order and "inputs" not in order:
        advise(
            "It runs on the files that the earlier job had. To send what you have changed since, give --in."
        )
    with (
        nullcontext() if detach else client.attending(job["id"]),
        closing(JobScreen(all_to_stderr=as_json)) as screen,
    ):
        try:
            if not (detach and "wait_ms" in order):
                (job,) = follow_jobs(client, {job["id"]: screen}, until_running=detach)
        except (KeyboardInterrupt, BrokenPipeError):
            job = stop_job(client, job["id"], screen)
            screen.close()
            conclude(job, as_json, is_held=bool(lease))
            raise typer.Exit(130) from None
    if job["reason"] == "no_match":
        explain_book(client, order)
        advise("To queue until a card matches, add --wait 1h.")
    if detach and job["state"] in ("pending", "running"):
        print_result(job, job["id"], as_json)
        if outputs and not client.caller.address.home:
            advise(
                f"Its /out will wait on the node. To fetch it: gpumarket cp {job['id'][:8]}:/out {outputs}"
            )
        return advise(
            f"To see its output: gpumarket logs -f {job['id'][:8]}. To end it: gpumarket stop {job['id'][:8]}"
        )
    job = with_results_home(client, job, outputs)
    conclude(job, as_json, is_held=bool(lease))
    raise typer.Exit(exit_code_of(job, bool(outputs)))


def logs(
    context: typer.Context,
    job: Annotated[
        str,
        typer.Argument(metavar="JOB", help="The start of a job's or a batch's id, or an endpoint's name."),
    ],
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Go on until it ends. Ctrl-C leaves it running.")
    ] = False,
    rank: Rank = None,
    as_json: AsJson = False,
) -> None:
    """Show the output of a job, a batch's tasks or an endpoint's replicas, also after it has ended.

    Example: gpumarket logs -f 3f9a
    """
    client = client_of(context)
    if rank is None and (endpoint := _if_any(client.endpoint, job)):
        return show_endpoint_log(client, endpoint, follow=follow, as_json=as_json)
    if rank is None and (batch := _batch_in_place_of(client, job)):
        return show_batch_log(client, batch, follow=follow, as_json=as_json)
    with closing(Transcript() if as_json else JobScreen()) as screen:
        found = client.job(job, rank)
        if rank is None and found.get("rank") == 0 and (found["bid"] or "").startswith(job.strip().lower()):
            advise("This is the output of rank 0. For another's, add --rank N.")
        screen.events_shown = len(found["events"])
        if follow:
            conclude(follow_jobs(client, {found["id"]: screen})[0], False)
        else:
            catch_up(client, found["id"], screen)
    if isinstance(screen, Transcript):
        print_json({"id": found["id"], **screen.to_json()})
    return None


def stop(context: typer.Context, job: Job, as_json: AsJson = False) -> None:
    """Cancel a job or a batch, and end the leases that were rented for it.

    Its processes get SIGTERM, and the seller's notice to save. Its /out and /checkpoint are still fetched.

    Example: gpumarket stop 3f9a
    """
    client = client_of(context)
    if not (batch := _batch_in_place_of(client, job)):
        return conclude(stop_job(client, job), as_json)
    batch = client.cancel_batch(batch["id"])
    if as_json:
        print_json(batch)
    return conclude_batch(batch)


def _batch_in_place_of(client: "Client", name: str) -> BatchJson | None:
    batch = _if_any(client.batch, name)
    job = None if batch is None else _if_any(client.job, name)
    return None if job else batch


def _if_any(find: Callable[[str], T], name: str) -> T | None:
    """A node of 0.1.0 has no such route, and whatever else is wrong shows again when the job is asked for."""
    with suppress(BadInput, CannotDo):
        return find(name)
    return None


def jobs(
    context: typer.Context, limit: Newest = None, before: Before = None, as_json: AsJson = False
) -> None:
    """Show the jobs that this node has ordered.

    Example: gpumarket jobs --limit 10
    """
    print_list(client_of(context).each("jobs", limit=limit, before=before), _print_jobs, "job", as_json)


def _print_jobs(found: Iterable[JobJson]) -> None:
    rows = (
        (
            job["id"][:8],
            job["state"],
            job["reason"] or ("waiting" if job.get("waiting") else ""),
            _title(job),
            format_duration(job["billed_ms"]),
            job["paid_usd"],
        )
        for job in found
    )
    print_table(("JOB", "STATE", "WHY", "WHAT", ">BILLED", ">PAID"), rows, wrapping="WHAT")


def _title(job: JobJson) -> str:
    title = command_in_short(job["command"], job["image"])
    title = title if job.get("rank") is None else f"rank {job['rank']}: {title}"
    return f"{title} (waits for {job['waiting']})" if job.get("waiting") else title
