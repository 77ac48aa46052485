"""Commands that run a job and follow it."""

import os
import signal
import time
from contextlib import closing
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer
from typer.core import TyperCommand

from gpumarket.cli.carrying import with_files_sent, with_results_home
from gpumarket.cli.job_screen import JobScreen, Transcript
from gpumarket.cli.lease_commands import Budget, Newest, Term, limits_of
from gpumarket.cli.options import AsJson, Job, absolute, client_of, given, takes_request, text_option, typed
from gpumarket.cli.output import advise, print_json, print_table, say, usd
from gpumarket.cli.search_commands import explain_book
from gpumarket.client.shapes import JobJson, RequestJson, RunJson
from gpumarket.records.errors import BadInput, CannotDo
from gpumarket.records.units import format_duration, typed_duration_ms

if TYPE_CHECKING:
    from gpumarket.client.client import Client

_NODE_BACK_WITHIN_S = 60
_SELLER_BACK_WITHIN_S = 30


class RunCommand(TyperCommand):
    """What follows `--` is the job's command, and not more rules of the request."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        at = args.index("--") if "--" in args else len(args)
        ctx.meta["command"] = args[at + 1 :]
        return super().parse_args(ctx, args[:at])

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except BadInput as error:
            if ctx.meta["command"] or "is not a rule" not in str(error):
                raise
            raise BadInput(f"{error} If it is the command to run, put -- before it.") from None


def _flag(name: str, about: str) -> Any:
    return typer.Option(name, help=about)


@takes_request
def run(
    context: typer.Context,
    request: RequestJson,
    image: Annotated[str, text_option("--image", "IMAGE", "Such as pytorch/pytorch:latest.")],
    inputs: Annotated[
        str | None, text_option("--in", "DIR", "It appears at /in, where the job starts.")
    ] = None,
    outputs: Annotated[str | None, text_option("--out", "DIR", "The job's /out comes back here.")] = None,
    env: Annotated[
        list[str] | None, text_option("--env", "K=V", "A variable. K alone passes on your own.")
    ] = None,
    term: Term = None,
    budget: Budget = None,
    prepay: Annotated[
        str | None, text_option("--prepay", "DURATION", "Pay this far ahead, to be offline.")
    ] = None,
    lease: Annotated[str | None, text_option("--lease", "LEASE", "Run on this one, which you hold.")] = None,
    egress: Annotated[bool, _flag("--egress", "Let it reach the web, through the seller's proxy.")] = False,
    retry: Annotated[
        bool, _flag("--retry", "If the seller drops it, go on elsewhere from /checkpoint.")
    ] = False,
    detach: Annotated[bool, _flag("--detach", "Return once it runs, and leave it to the node.")] = False,
    as_json: AsJson = False,
) -> None:
    """Rent the best match, run the command after `--` in a container on it, and stop paying.

    It shows the job's output, brings its results home, and exits with its code. Ctrl-C ends it.

    Example: gpumarket run --gpu 4090 --image python:3.12 --in ./data --out ./results -- python train.py
    """
    from gpumarket.lease.run import Order
    from gpumarket.records.fields import Fields

    wanted = cast(RequestJson, {**request, "image": image, "egress": egress})
    order = {**wanted, **limits_of(term, budget), "command": context.meta["command"], "retry": retry}
    order |= given(
        inputs=absolute(inputs), outputs=absolute(outputs), lease=lease, env=dict(map(_variable, env or ()))
    )
    order |= given(prepay_ms=typed("--prepay", prepay, typed_duration_ms))
    Order.read(Fields(order))
    client = client_of(context)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    job = client.run(cast(RunJson, with_files_sent(client, order)))
    with closing(JobScreen(all_to_stderr=as_json)) as screen:
        try:
            job = _follow(client, job["id"], screen, until_running=detach)
        except (KeyboardInterrupt, BrokenPipeError):
            screen.close()
            job = client.cancel_job(job["id"])
            _conclude(job, as_json, is_held=bool(lease))
            raise typer.Exit(130) from None
    if job["reason"] == "no_match":
        explain_book(client, wanted, order)
    if detach and job["state"] == "running":
        print_json(job) if as_json else say(job["id"])
        advise(
            f"To see its output: gpumarket logs -f {job['id'][:8]}. To end it: gpumarket stop {job['id'][:8]}"
        )
        return
    job = with_results_home(client, job, outputs)
    _conclude(job, as_json, is_held=bool(lease))
    is_whole = job["state"] == "completed" and (job["results"] == "fetched" or not outputs)
    raise typer.Exit(0 if is_whole else job["exit_code"] or 1)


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
            _conclude(_follow(client, found["id"], screen), False)
        else:
            _catch_up(client, found["id"], screen, "0.0")
    if isinstance(screen, Transcript):
        print_json({"id": found["id"], **screen.texts()})


def stop(context: typer.Context, job: Job, as_json: AsJson = False) -> None:
    """Cancel a job, and end the lease that was rented for it. What it has put into /out is still fetched.

    Example: gpumarket stop 3f9a
    """
    _conclude(client_of(context).cancel_job(job), as_json)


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


def _follow(client: "Client", job_id: str, screen: JobScreen, *, until_running: bool = False) -> JobJson:
    """It outwaits a restart of the node, which takes the job up again."""
    cursor, nap_s = "0.0", 0.02
    heard_s = fine_s = time.monotonic()
    while True:
        try:
            job = client.job(job_id)
            screen.show_job(job)
            if until_running and job["state"] == "running":
                return job
            before, cursor = cursor, cursor if until_running else _catch_up(client, job_id, screen, cursor)
        except CannotDo as error:
            if error.code not in ("no_node", "no_answer") or time.monotonic() - heard_s > _NODE_BACK_WITHIN_S:
                advise(f"The job {job_id[:8]} goes on if the node is back within its credit window.")
                raise
            time.sleep(0.5)
            continue
        heard_s = time.monotonic()
        fine_s = fine_s if job["trouble"] and job["state"] not in ("pending", "running") else heard_s
        if job["finished"] or heard_s - fine_s > _SELLER_BACK_WITHIN_S:
            return job
        time.sleep(nap_s := 0.02 if cursor != before else min(nap_s * 1.3, 0.25))


def _catch_up(client: "Client", job_id: str, screen: JobScreen, cursor: str) -> str:
    for _ in range(64):  # All that is kept, and yet a job that never pauses does not hide its own state.
        log = client.log(job_id, cursor)
        screen.show_output(log)
        cursor = log["next"]
        if not log["output"]:
            break
    return cursor


def _conclude(job: JobJson, as_json: bool, *, is_held: bool = False) -> None:
    name = job["id"][:8]
    if as_json:
        print_json(job)
    bill = f"{format_duration(job['billed_ms'])} for ${usd(job['paid_usd'])}"
    why = f" ({job['reason']}): {job['detail']}" if job["reason"] else "."
    advise(f"Job {name} {job['state']}{why}" + (f" Billed {bill}." if job["leases"] and not is_held else ""))
    if is_held:
        advise(f"Its lease goes on. To stop paying: gpumarket release {(job['lease'] or '')[7:15]}")
    if job["results"] == "left":
        span = "until the lease's next job" if is_held else "for a day"
        advise(f"Its /out waits at the seller {span}: gpumarket cp {name}:/out DIR")
    elif job["results"] == "staged":
        advise(f"Its /out waits on the node for a week: gpumarket cp {name}:/out DIR")
    elif job["results"] == "waiting" and job["trouble"]:
        advise("The node keeps trying to fetch its results, for a day.")
    if job["checkpoint"] and job["state"] != "completed":
        advise(f"Its last checkpoint is kept for a week, in {job['checkpoint']}")


def _title(job: JobJson) -> str:
    return (" ".join(job["command"]) or job["image"])[:60]


def _variable(text: str) -> tuple[str, str]:
    name, is_set, value = text.partition("=")
    if not is_set and name not in os.environ:
        raise BadInput(f"--env: {name} has no value, and is not set here. Write it like {name}=VALUE.")
    return name, value if is_set else os.environ[name]
