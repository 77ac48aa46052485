"""Commands that run a job and follow it."""

import signal
from contextlib import closing
from typing import Annotated, cast

import typer

from gpumarket.cli.actions.file_transfer import with_files_sent, with_results_home
from gpumarket.cli.actions.follow_jobs import catch_up, conclude, exit_code_of, follow_jobs, stop_job
from gpumarket.cli.commands.groups import run_group
from gpumarket.cli.commands.leases import Newest
from gpumarket.cli.commands.search import explain_book
from gpumarket.cli.display.job import JobScreen, Transcript
from gpumarket.cli.display.output import advise, print_json, print_result, print_table
from gpumarket.cli.options.common import AsJson, Job, client_of, given, text_option
from gpumarket.cli.options.order import (
    Budget,
    Egress,
    Entrypoint,
    Env,
    Exclude,
    Gitignore,
    Inputs,
    Nodes,
    Outputs,
    Ports,
    Prepay,
    Same,
    Term,
    User,
    Workdir,
    flag,
    group_of,
    job_of,
    limits_of,
    request_of,
)
from gpumarket.cli.options.request import takes_request
from gpumarket.records.errors import BadInput
from gpumarket.records.units import format_duration
from gpumarket.schema.jobs import JobJson, RunJson
from gpumarket.schema.market import RequestJson


@takes_request
def run(
    context: typer.Context,
    request: RequestJson,
    image: Annotated[str, text_option("--image", "IMAGE", "Such as pytorch/pytorch:latest.")],
    inputs: Inputs = None,
    exclude: Exclude = None,
    gitignore: Gitignore = False,
    outputs: Outputs = None,
    env: Env = None,
    workdir: Workdir = None,
    entrypoint: Entrypoint = None,
    user: User = None,
    term: Term = None,
    budget: Budget = None,
    prepay: Prepay = None,
    lease: Annotated[str | None, text_option("--lease", "LEASE", "Run on this one, which you hold.")] = None,
    egress: Egress = False,
    retry: Annotated[
        bool, flag("--retry", "If the seller drops it, go on elsewhere from /checkpoint.")
    ] = False,
    detach: Annotated[bool, flag("--detach", "Return once it runs, and leave it to the node.")] = False,
    nodes: Nodes = None,
    same: Same = None,
    ports: Ports = None,
    as_json: AsJson = False,
) -> None:
    """Rent the best match, run the command after `--` in a container on it, and stop paying.

    It shows the job's output, brings its results home, and exits with its code. Ctrl-C ends it.

    Example: gpumarket run --gpu 4090 --image python:3.12 --in ./data --out ./results -- python train.py
    """
    from gpumarket.lease.jobs.order import JobOrder
    from gpumarket.records.fields import Fields

    order = {**request, "image": image, "egress": egress, **limits_of(term, budget)}
    order |= job_of(context, inputs, outputs, env, prepay)
    order |= given(workdir=workdir, entrypoint=entrypoint, user=user)
    order |= given(exclude=exclude or None, gitignore=gitignore or None)
    wanted = request_of(request, order)
    if group := group_of(nodes, same, ports):
        if lease:
            raise BadInput("--lease is one machine, so it cannot go with --nodes.")
        return run_group(context, wanted, {**order, **group, "keep": retry}, detach=detach, as_json=as_json)
    order |= {"retry": retry, **given(lease=lease)}
    JobOrder.read(Fields(order))
    client = client_of(context)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    job = client.run(cast(RunJson, with_files_sent(client, order)))
    with closing(JobScreen(all_to_stderr=as_json)) as screen:
        try:
            (job,) = follow_jobs(client, {job["id"]: screen}, until_running=detach)
        except (KeyboardInterrupt, BrokenPipeError):
            job = stop_job(client, job["id"], screen)
            screen.close()
            conclude(job, as_json, is_held=bool(lease))
            raise typer.Exit(130) from None
    if job["reason"] == "no_match":
        explain_book(client, wanted, order)
    if detach and job["state"] == "running":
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
    job: Job,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Go on until it ends. Ctrl-C leaves it running.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Show a job's output, also after it has ended.

    Example: gpumarket logs -f 3f9a
    """
    client = client_of(context)
    with closing(Transcript() if as_json else JobScreen()) as screen:
        found = client.job(job)
        screen.events_shown = len(found["events"])
        if follow:
            conclude(follow_jobs(client, {found["id"]: screen})[0], False)
        else:
            catch_up(client, found["id"], screen)
    if isinstance(screen, Transcript):
        print_json({"id": found["id"], **screen.texts()})


def stop(context: typer.Context, job: Job, as_json: AsJson = False) -> None:
    """Cancel a job, and end the lease that was rented for it.

    Its processes get SIGTERM, and the seller's notice to save. Its /out and /checkpoint are still fetched.

    Example: gpumarket stop 3f9a
    """
    conclude(stop_job(client_of(context), job), as_json)


def jobs(context: typer.Context, limit: Newest = None, as_json: AsJson = False) -> None:
    """Show the jobs that this node has ordered.

    Example: gpumarket jobs --limit 10
    """
    found = client_of(context).jobs(limit)
    if as_json:
        print_json(found)
    elif found:
        rows = [
            (
                job["id"][:8],
                job["state"],
                job["reason"] or "",
                _title(job),
                format_duration(job["billed_ms"]),
                job["paid_usd"],
            )
            for job in found
        ]
        print_table(("JOB", "STATE", "WHY", "WHAT", ">BILLED", ">PAID"), rows, wrapping="WHAT")
    else:
        advise("There are no jobs yet.")


def _title(job: JobJson) -> str:
    return (" ".join(job["command"]) or job["image"])[:60]
