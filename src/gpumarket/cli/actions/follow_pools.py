"""Following endpoints and batches."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, TypeVar

from gpumarket.cli.actions.follow_jobs import NODE_BACK_WITHIN_S, NODE_IS_AWAY, catch_up
from gpumarket.cli.display.job import JobScreen, RankScreen, Transcript
from gpumarket.cli.display.output import print_json
from gpumarket.cli.display.pools import PoolScreen, conclude_batch
from gpumarket.records.errors import CannotDo
from gpumarket.schema.pools import BatchJson, EndpointJson

if TYPE_CHECKING:
    from gpumarket.client.client import Client

T = TypeVar("T")

_OTHERS_WITHIN_S = 15  # After an endpoint's first replica is ready.


def follow_batch(client: "Client", batch_id: str, output: JobScreen | None = None) -> BatchJson:
    def look() -> BatchJson:
        batch = client.batch(batch_id)
        if output:
            catch_up(client, batch_id, output, "batches", screen.close)
        return batch

    with closing(PoolScreen()) as screen:
        for batch in _poll(look):
            screen.show(batch)
            if batch["finished"]:
                break
            screen.show_progress(batch)
    return batch


def wait_until_served(client: "Client", served: EndpointJson) -> EndpointJson:
    """Or until it has ended, or its rollout has been given up."""
    screen, until_s = PoolScreen(served), float("inf")
    for found in _poll(lambda: client.endpoint(served["id"])):
        screen.show(found)
        if found["state"] == "serving":
            until_s = min(until_s, time.monotonic() + _OTHERS_WITHIN_S)
            if found["ready"] >= found["wanted"] or found["trouble"] or time.monotonic() > until_s:
                break
        if found["state"] == "idle" or found["finished"] or found["rollback"]:
            break
    return found


def show_batch_log(client: "Client", batch: BatchJson, *, follow: bool, as_json: bool) -> None:
    with closing(Transcript() if as_json else JobScreen()) as screen:
        if follow:
            conclude_batch(follow_batch(client, batch["id"], screen))
        else:
            catch_up(client, batch["id"], screen, "batches")
    if isinstance(screen, Transcript):
        print_json({"id": batch["id"], **screen.to_json()})


def show_endpoint_log(client: "Client", endpoint: EndpointJson, *, follow: bool, as_json: bool) -> None:
    """What has happened to it, and its latest replicas' output, each line after its job's id."""

    def look() -> EndpointJson:
        events.show(found := client.endpoint(endpoint["id"]))
        for job in found["jobs"]:
            if job not in screens:
                screens[job] = transcript or stack.enter_context(
                    closing(RankScreen(job[:8], all_to_stderr=False))
                )
            screens[job].cursor = cursors.get(job, "0.0")
            catch_up(client, job, screens[job])
            cursors[job] = screens[job].cursor
        return found

    events, screens, cursors = PoolScreen(), dict[str, JobScreen](), dict[str, str]()
    transcript = Transcript() if as_json else None
    with ExitStack() as stack:
        for found in _poll(look):
            if found["finished"] or not follow:
                break
    if transcript:
        print_json({"id": endpoint["id"], **transcript.to_json()})


def _poll(look: Callable[[], T]) -> Iterator[T]:
    """Polls without end, and waits through a restart of the node."""
    began_s = heard_s = time.monotonic()
    while True:
        try:
            found, heard_s = look(), time.monotonic()
        except CannotDo as error:
            if error.code not in NODE_IS_AWAY or time.monotonic() - heard_s > NODE_BACK_WITHIN_S:
                raise
        else:
            yield found
        time.sleep(min(max(0.05, (time.monotonic() - began_s) / 25), 0.25))
