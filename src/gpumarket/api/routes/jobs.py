"""Routes for ordering jobs and following them."""

from functools import partial
from operator import attrgetter
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from gpumarket.api.access import caller_of, open_to, open_to_all, token_name_of
from gpumarket.api.idempotency import IdempotencyKey, Repeat, on_repeat
from gpumarket.api.lists import AS_LINES, Before, Limit, answer_list, in_pages
from gpumarket.api.ordering import Ordering
from gpumarket.api.ranks import Rank, find_job
from gpumarket.api.routes.job_callers import JobCallers
from gpumarket.api.staging import Staging
from gpumarket.api.views.jobs import job_json, log_json
from gpumarket.lease.bid import queued
from gpumarket.lease.token import Scope
from gpumarket.node.node import Node
from gpumarket.records.errors import BadInput, CannotDo
from gpumarket.schema.jobs import JobJson, LogJson, ProgressJson
from gpumarket.schema.orders import RunJson
from gpumarket.store.pages import Listing
from gpumarket.web.bodies import answer

_From = Annotated[
    str, Query(alias="from", pattern=r"^[0-9]{1,3}\.[0-9]{1,16}$", description="An earlier `next`.")
]


def add_job_routes(router: APIRouter, node: Node, staging: Staging, ordering: Ordering) -> None:
    runs = node.jobs
    shown, callers = partial(job_json, node), JobCallers(node)
    callers.add_to(router)

    @router.post("/jobs", response_model=JobJson)
    @open_to(Scope.BUY)
    @on_repeat(Repeat.IN_ROUTE)
    async def submit(request: Request, body: RunJson, idempotency_key: IdempotencyKey = None) -> Response:
        """Order a job. The answer comes once its folders are read. Then the node rents, runs and fetches."""
        token = token_name_of(request)
        bid_key = idempotency_key and f"job\n{idempotency_key}"  # No caller's key has a line break.
        has_run = bool(idempotency_key and runs.has_key(idempotency_key, token))
        has_bid = bool(bid_key and node.bids.with_key(bid_key, token))
        given, attached = await ordering.prepare(request, body, is_repeat=has_run or has_bid)
        # A job that waits is stored as a bid. The same key must not give one of each.
        if has_run if given.get("wait_ms") else has_bid:
            raise BadInput("this Idempotency-Key was used for another job.", "idempotency_mismatch")
        if given.get("wait_ms"):
            return answer(shown(runs.find(node.bids.place(queued(given), bid_key, token, attached).jobs[0])))
        held = node.lease(given["lease"], caller_of(request)) if given.get("lease") else None
        return answer(shown(runs.submit(given, held, idempotency_key, token, attached)))

    @router.get("/reading", response_model=ProgressJson | None)
    @open_to(Scope.BUY)
    async def reading(request: Request, key: str) -> Response:
        """How far the node has read the files of the order with this Idempotency-Key. Null if it is not reading."""
        progress = ordering.reading.get((token_name_of(request), key))
        return answer(progress and ProgressJson(what="reading", done=progress.done, total=None))

    @router.get("/jobs", response_model=list[JobJson], responses=AS_LINES)
    @open_to_all
    async def jobs(
        request: Request, limit: Limit = None, live: bool = False, before: Before = None
    ) -> Response:
        """The jobs that this node has ordered, finished ones too unless `live` is set, oldest first."""
        token = caller_of(request)
        listing = Listing(token, limit, None if before is None else runs.find(before, token).number)
        if not live:
            return answer_list(request, node.history.jobs(listing), shown)
        own = (each.run for each in runs.runners.values() if not token or each.run.token == token.name)
        return answer_list(request, in_pages(listing.of(own, attrgetter("number"))), shown)

    @router.get("/jobs/{id}", response_model=JobJson)
    @open_to_all
    async def job(id: str, request: Request, rank: Rank = None) -> Response:
        """One job, named by the start of its id, of one of its leases' ids or of its bid's."""
        callers.note_poll((run := find_job(node, request, id, rank)).id)
        return answer(shown(run))

    @router.delete("/jobs/{id}", response_model=JobJson)
    @open_to(Scope.BUY)
    async def cancel(id: str, request: Request) -> Response:
        """Stop a job, and end the lease that was rented for it."""
        return answer(shown(await runs.cancel(runs.find(id, caller_of(request)))))

    @router.delete("/jobs/{id}/results", response_model=JobJson)
    @open_to(Scope.BUY)
    async def give_up_results(id: str, request: Request) -> Response:
        """Let a finished job's /out be deleted where it waits to be fetched: on the node, or at the seller."""
        if not (run := runs.find(id, caller_of(request))).finished:
            raise CannotDo("not_finished", f"the job is {run.state}, and has no final results yet.")
        await staging.drop_results(run)
        await runs.note_fetched(run)
        await staging.sweep()
        return answer(shown(runs.find(run.id)))

    @router.get("/jobs/{id}/log", response_model=LogJson)
    @open_to_all
    async def log(id: str, request: Request, start: _From = "0.0", rank: Rank = None) -> Response:
        """The next part of its output, from the node's own copy. It is empty when there is no more yet."""
        run, (attempt, offset) = find_job(node, request, id, rank), map(int, start.split("."))
        while not (chunks := runs.log(run, attempt).read(offset, 2**20)) and attempt < len(run.leases) - 1:
            attempt, offset = attempt + 1, 0
        return answer(log_json(chunks, attempt, offset))
