"""Placing bids, and running a group. For `--nodes`, a group is a bid that is filled now or not at all."""

import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, cast

import typer

from gpumarket.cli.actions.file_transfer import ordered, with_results_home
from gpumarket.cli.actions.follow_jobs import conclude, exit_code_of, follow_jobs, stop_job
from gpumarket.cli.actions.no_match import explain_book
from gpumarket.cli.display.job import RankScreen
from gpumarket.cli.display.output import advise, print_json, print_result
from gpumarket.cli.display.placement import placement_lines
from gpumarket.cli.options.common import client_of
from gpumarket.cli.options.order import request_of
from gpumarket.records.errors import CannotDo
from gpumarket.schema.bids import BidJson
from gpumarket.schema.fields import Json
from gpumarket.schema.jobs import JobJson
from gpumarket.schema.orders import BidOrderJson

if TYPE_CHECKING:
    from gpumarket.client.client import Client


def place(context: typer.Context, order: Json) -> tuple["Client", BidJson]:
    client = client_of(context)
    return client, ordered(client, order, lambda sent, key: client.place(cast(BidOrderJson, sent), key))


def place_now(context: typer.Context, order: Json, *, is_attended: bool) -> tuple["Client", BidJson]:
    def place(sent: Json, key: str) -> BidJson:
        wanted = cast(BidOrderJson, sent)
        try:
            return client.place(wanted, key, "waiting" if is_attended else None)
        except KeyboardInterrupt:
            undo(lambda: client.cancel_bid(client.place(wanted, key, "gone")["id"]), "bids")
            raise

    client = client_of(context)
    if sys.stderr.isatty() and order.keys() & {"max_latency_ms", "min_bandwidth_bps", "direct"}:
        advise("Reserving sellers and measuring their links. Nothing is billed meanwhile.")
    try:
        return client, ordered(client, {**order, "now": True}, place)
    except CannotDo as error:
        if error.code == "no_match" and not client.search(request_of(order)):
            explain_book(client, order)
        elif error.code == "no_answer":
            advise_to_check("bids")
        raise


def show_placement(bid: BidJson) -> None:
    for line in placement_lines(bid):
        advise(line)


class _GroupScreen(RankScreen):
    """Also shows the group's links, whenever they have been measured anew."""

    def __init__(self, rank: int, look: Callable[[], None], *, all_to_stderr: bool) -> None:
        super().__init__(rank, all_to_stderr=all_to_stderr)
        self._look = look
        self._lease: str | None = None

    def show_job(self, job: JobJson) -> None:
        if job["lease"] != self._lease:
            self._look()
            self._lease = job["lease"]
        super().show_job(job)


def undo(end: Callable[[], object], command: str) -> None:
    """After Ctrl-C. The node buys nothing more, but it may have bought already, with its answer still on the way."""
    try:
        end()
    except (KeyboardInterrupt, CannotDo) as error:
        if getattr(error, "code", None) != "not_found":
            return advise_to_check(command)
    return advise("Interrupted. Nothing is left running.")


def advise_to_check(command: str) -> None:
    advise(f"The node may have rented all the same. Look at `gpumarket {command}` before renting again.")


def run_group(context: typer.Context, order: Json, *, detach: bool, as_json: bool) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if wait_ms := order.get("wait_ms"):
        client, bid = place(context, {**order, "expires_in_ms": wait_ms})
    else:
        client, bid = place_now(context, order, is_attended=not detach)
    code, shown = 0, None

    def look() -> None:
        nonlocal shown
        if (latest := client.bid(bid["id"])).get("placement") != shown:
            show_placement(latest)
            shown = latest["placement"]

    with ExitStack() as stack:
        for job_id in [] if detach else bid["jobs"][:1]:
            stack.enter_context(client.attending(job_id))
        screens = {
            job_id: stack.enter_context(closing(_GroupScreen(rank, look, all_to_stderr=as_json)))
            for rank, job_id in enumerate(bid["jobs"])
        }
        try:
            jobs = (
                [*map(client.job, screens)]
                if detach and wait_ms
                else follow_jobs(client, screens, until_running=detach)
            )
        except (KeyboardInterrupt, BrokenPipeError):
            client.cancel_bid(bid["id"])
            jobs, code = [stop_job(client, *each) for each in screens.items()], 130
    if detach and any(job["state"] in ("pending", "running") for job in jobs):
        print_result(jobs, "\n".join(bid["jobs"]), as_json)
        name = bid["id"][:8]
        advise(
            f"To see a rank's output: gpumarket logs -f {name} --rank N. To end all: gpumarket cancel {name}"
        )
        return
    outputs = order.get("outputs")
    for rank, job in enumerate(jobs):
        jobs[rank] = with_results_home(
            client, job, outputs and Path(outputs, f"rank-{rank}" * (len(jobs) > 1))
        )
        conclude(jobs[rank], False)
    if as_json:
        print_json(jobs)
    # The rank that failed by itself tells more than those that were stopped for it.
    codes = [
        exit_code_of(job, bool(outputs)) for job in sorted(jobs, key=lambda job: job["reason"] == "group")
    ]
    if order.get("replace_ms") and jobs[0]["state"] == "completed":  # The others were only its workers.
        codes = [exit_code_of(jobs[0], bool(outputs))]
    raise typer.Exit(code or next(filter(None, codes), 0))
