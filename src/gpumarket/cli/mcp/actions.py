"""What each tool does, through the agent's own token."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from decimal import Decimal
from functools import partial
from typing import TypeVar

import trio

from gpumarket.cli.mcp import results
from gpumarket.cli.mcp.account import AgentMarket
from gpumarket.cli.mcp.arguments import LONGEST_WAIT_S, MOST_LOG_CHARS, MOST_ROWS
from gpumarket.cli.mcp.grant import Grant
from gpumarket.cli.mcp.untrusted import untrusted
from gpumarket.client import keywords
from gpumarket.client.files import preview_of
from gpumarket.client.values import Job
from gpumarket.lease.jobs.mounts import MAX_MOUNTS, split_data
from gpumarket.records.errors import BadInput, CannotDo
from gpumarket.records.fields import Fields
from gpumarket.records.units import format_duration
from gpumarket.schema.checks import read_command
from gpumarket.schema.fields import Json

T = TypeVar("T")

_LOOK_EVERY_S = 0.25
_MONEY = ("max_price", "budget")


class Actions:
    def __init__(self, market: AgentMarket, grant: Grant) -> None:
        self._market = market
        self._grant = grant

    async def search(self, given: Fields) -> Json:
        limit, request = _limit(given), _keywords(given)
        request.pop("limit", None)
        if len(found := await self._market.search(**request, limit=limit + 1)) > limit:
            page = await self._market.search(**request, limit=limit, spread=True)
            return {"offers": [*map(results.match_json, page)], "more": True}
        if found:
            return _rows("offers", found, results.match_json, limit)
        misses = await self._market.api.explain(keywords.order_of(request, keywords.Wanted))
        return {"offers": [], **results.misses_json(misses)}

    async def prices(self, given: Fields) -> Json:
        limit = _limit(given)
        return _rows(
            "prices", await self._market.prices(_keywords(given).get("gpu")), results.price_json, limit
        )

    async def budget(self, _: Fields) -> Json:
        shown = results.budget_json(await self._market.api.own_token())
        if self._grant.budget is None:
            return {**shown, "may_spend": False}
        return {**shown, "may_spend": True, "max_term": format_duration(self._grant.max_term_ms)}

    async def leases(self, given: Fields) -> Json:
        limit, live = _limit(given), not given.flag("ended")
        if "lease" in given:
            return results.lease_json(await self._market.lease(given.text("lease")))
        found = await self._market.leases(
            live=live, limit=limit + 1, before=given.maybe("before", given.text)
        )
        return _rows("leases", found[::-1], results.lease_json, limit)

    async def jobs(self, given: Fields) -> Json:
        limit, wait_s = _limit(given), _wait_s(given, "job")
        if "job" not in given and _rank(given) is None:
            found = await self._market.jobs(limit=limit + 1, before=given.maybe("before", given.text))
            return _rows("jobs", found[::-1], results.job_json, limit)
        return results.job_json(await _until(partial(self._job, given), lambda job: job.finished, wait_s))

    async def logs(self, given: Fields) -> Json:
        chars = given.integer("chars", 1, MOST_LOG_CHARS) if "chars" in given else 4000
        start = given.maybe("start", given.integer)
        job = await self._job(given)  # First, so that a finished job's output is whole.
        whole = await self._market.logs(job)
        start = max(0, len(whole) - chars) if start is None else min(start, len(whole))
        part = whole[start : start + chars]
        place = {"start": start, "end": start + len(part), "total": len(whole)}
        return {"state": job.state, **place, "output": untrusted(part, chars, keep_lines=True)}

    async def bids(self, given: Fields) -> Json:
        limit, wait_s = _limit(given), _wait_s(given, "bid")
        if "bid" not in given:
            found = await self._market.bids(limit=limit + 1, before=given.maybe("before", given.text))
            return _rows("bids", found[::-1], results.bid_json, limit)
        bid = await _until(
            lambda: self._market.get_bid(given.text("bid")), lambda bid: bid.state != "open", wait_s
        )
        return results.bid_json(bid)

    async def rent(self, given: Fields) -> Json:
        lease = await self._market.rent(**self._order(given, "term"))
        shown = results.lease_json(lease)
        with suppress(CannotDo):  # The agent must learn of its lease, whatever happens next.
            token = await self._market.api.own_token()
            shown["budget_left_usd"] = token["left_usd"]
            if warning := results.cut_short(lease, token):
                shown["warning"] = warning
        return shown

    async def prove(self, given: Fields) -> Json:
        proof = await self._market.prove(given.text("lease"))
        advice = {"advice": "You are still paying. Release the lease."} if proof.outcome == "failed" else {}
        return results.proof_json(proof) | advice

    async def release(self, given: Fields) -> Json:
        return results.lease_json(await self._market.release(given.text("lease")))

    async def run(self, given: Fields) -> Json:
        order = self._order(given, *["term"] * ("lease" not in given), *["wait"] * ("wait" in given))
        return results.job_json(await self._market.run(**order)) | await _about_inputs(order, keywords.Run)

    async def exec(self, given: Fields) -> Json:
        wait_s = given.integer("wait_s", 1, LONGEST_WAIT_S) if "wait_s" in given else LONGEST_WAIT_S
        chars = given.integer("chars", 1, MOST_LOG_CHARS) if "chars" in given else 4000
        stdin = given.text("stdin", 2**20).encode(errors="replace") if given.raw.get("stdin") else b""
        result = await self._market.exec(
            given.text("job"), read_command(given), stdin=stdin, timeout=f"{wait_s}s", rank=_rank(given)
        )
        return results.result_json(result, chars)

    async def upload(self, given: Fields) -> Json:
        local, remote = self._grant.path(given, "from"), given.text("to", 4096)
        if _one_of(given, "job", "volume") == "job":
            await self._market.upload(given.text("job"), local, remote, rank=_rank(given))
        else:
            await self._market.upload_to_volume(given.text("volume"), local, remote)
        return {"copied": str(local)}

    async def download(self, given: Fields) -> Json:
        local, remote = self._grant.path(given, "to"), given.text("from", 4096)
        is_a_job = _one_of(given, "job", "volume") == "job"
        with _errors_untrusted():
            if is_a_job:
                await self._market.download(given.text("job"), remote, local, rank=_rank(given))
            else:
                await self._market.download_from_volume(given.text("volume"), remote, local)
        return {"copied": str(local)}

    async def volumes(self, given: Fields) -> Json:
        return _rows("volumes", await self._market.volumes(), results.volume_json, _limit(given))

    async def delete_volume(self, given: Fields) -> Json:
        return results.volume_json(await self._market.delete_volume(given.text("volume")))

    async def amend(self, given: Fields) -> Json:
        changes = self._order(given, *["expires_in"] * ("expires_in" in given))
        return results.bid_json(await self._market.change_bid(changes.pop("bid"), **changes))

    async def stop(self, given: Fields) -> Json:
        return results.job_json(await self._market.cancel_job(given.text("job")))

    async def bid(self, given: Fields) -> Json:
        order = self._order(given, "term", "expires_in")
        return results.bid_json(await self._market.bid(**order)) | await _about_inputs(order, keywords.Bid)

    async def cancel(self, given: Fields) -> Json:
        return results.bid_json(await self._market.cancel_bid(given.text("bid")))

    async def fetch(self, given: Fields) -> Json:
        folder, job = self._grant.path(given, "to"), await self._job(given)
        if job.results not in ("staged", "left") or not job.finished:
            cause = "has no results that wait to be fetched" if job.finished else "has not finished"
            raise BadInput(f"the job {cause}.")
        with _errors_untrusted():
            await self._market.download(job, "/out", folder)
        return {"folder": str(folder), "files": await trio.to_thread.run_sync(results.files_json, folder)}

    async def serve(self, given: Fields) -> Json:
        order = self._order(given, "term")
        order.pop("outputs", None)
        served = await self._market.serve(**order)
        return results.endpoint_json(served) | await _about_inputs(order, keywords.Serve)

    async def endpoints(self, given: Fields) -> Json:
        limit, wait_s = _limit(given), _wait_s(given, "name")
        if "name" not in given:
            return _rows("endpoints", await self._market.endpoints(), results.endpoint_json, limit)
        look = partial(self._market.endpoint, given.text("name"))
        return results.endpoint_json(
            await _until(look, lambda it: it.state not in ("starting", "updating"), wait_s)
        )

    async def unserve(self, given: Fields) -> Json:
        return results.endpoint_json(await self._market.unserve(given.text("name")))

    async def map(self, given: Fields) -> Json:
        order = self._order(given, "term")
        order |= {
            key: self._grant.path(given, key) for key in ("each", "outputs") if key in given or key != "each"
        }
        return results.batch_json(await self._market.map(**order)) | await _about_inputs(order, keywords.Map)

    async def batches(self, given: Fields) -> Json:
        limit, wait_s = _limit(given), _wait_s(given, "batch")
        if "batch" not in given:
            found = await self._market.batches(limit=limit + 1, before=given.maybe("before", given.text))
            return _rows("batches", found[::-1], partial(results.batch_json, is_brief=True), limit)
        look = partial(self._market.batch, given.text("batch"))
        return results.batch_json(await _until(look, lambda batch: batch.finished, wait_s))

    async def cancel_batch(self, given: Fields) -> Json:
        return results.batch_json(await self._market.cancel_batch(given.text("batch")))

    async def fetch_batch(self, given: Fields) -> Json:
        folder, batch = self._grant.path(given, "to"), await self._market.batch(given.text("batch"))
        with _errors_untrusted():
            await self._market.download_results(batch, folder)
        return {"folder": str(folder), "done": batch.done, "total": batch.total}

    async def _job(self, given: Fields) -> Job:
        return await self._market.job(given.text("job"), rank=_rank(given))

    def _order(self, given: Fields, *durations: str) -> Json:
        grant = self._grant
        order = _keywords(given) | {key: f"{grant.duration_ms(given, key) / 1000:.3f}s" for key in durations}
        if "inputs" in given:
            order["inputs"] = grant.path(given, "inputs")
        if "data" in given:
            pairs = map(split_data, given.texts("data", MAX_MOUNTS, 4096))
            order["data"] = [f"{grant.resolved(folder, 'data')}:{place}" for folder, place in pairs]
        # So the node keeps /out. Nothing is written here until `fetch`.
        if grant.folder and ("image" in given or "resume" in given):
            order["outputs"] = grant.folder
        return order


@contextmanager
def _errors_untrusted() -> Iterator[None]:
    """A download's error may name one of a seller's files. A `BadInput` would reach the model unmarked."""
    try:
        yield
    except BadInput as error:
        raise CannotDo(error.code, str(error)) from None


async def _about_inputs(order: Json, shape: type) -> Json:
    """The client only logs these warnings, and no agent reads its log."""
    with suppress(BadInput):  # The agent must learn of its job, even if the folder has changed since.
        if found := await trio.to_thread.run_sync(preview_of, keywords.order_of(order, shape)):
            return results.preview_json(found)
    return {}


def _keywords(given: Fields) -> Json:
    """A model may write a price as a JSON number, which has become a float on its way here."""
    return {
        key: Decimal(repr(value)) if isinstance(value, float) and key in _MONEY else value
        for key, value in given.raw.items()
        if value is not None
    }


def _one_of(given: Fields, one: str, other: str) -> str:
    if (one in given) == (other in given):
        raise BadInput(f"give either {one} or {other}.")
    return one if one in given else other


def _rank(given: Fields) -> int | None:
    if "rank" in given and "job" not in given:
        raise BadInput("rank needs job, the id of the group's bid or of any of its jobs.")
    return given.maybe("rank", given.integer)


def _limit(given: Fields) -> int:
    return given.integer("limit", 1, MOST_ROWS) if "limit" in given else 10


def _wait_s(given: Fields, kind: str) -> int:
    wait_s = given.integer("wait_s", 0, LONGEST_WAIT_S) if "wait_s" in given else 0
    if wait_s and kind not in given:
        raise BadInput(f"wait_s needs {kind}, the id of the one to wait for.")
    return wait_s


def _rows(name: str, found: Sequence[T], show: Callable[[T], Json], limit: int) -> Json:
    return {name: [show(each) for each in found[:limit]], **({"more": True} if len(found) > limit else {})}


async def _until(look: Callable[[], Awaitable[T]], is_there: Callable[[T], bool], wait_s: int) -> T:
    """When the time is up, it returns the last state that it saw, and raises no error."""
    until_s = trio.current_time() + wait_s
    while not is_there(found := await look()) and trio.current_time() < until_s:
        await trio.sleep(_LOOK_EVERY_S)
    return found
