"""What happens to an order with a job between its arrival and its storing."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from fastapi import Request

from gpumarket.api.access import caller_of, require_owner_for, token_name_of
from gpumarket.api.disconnects import cancel_on_disconnect
from gpumarket.api.staging import Staging
from gpumarket.jobs.ignoring import exclude_spec
from gpumarket.jobs.transfer import Progress
from gpumarket.lease.jobs.job import IMAGE
from gpumarket.lease.jobs.mounts import mount_name
from gpumarket.lease.jobs.order import JobOrder, Run
from gpumarket.lease.jobs.trees import NOTHING, Attachments, Sent
from gpumarket.node.node import Node
from gpumarket.records.errors import BadInput, CannotDo, printable
from gpumarket.schema.checks import ON_A_HELD_LEASE, check
from gpumarket.schema.fields import Json
from gpumarket.schema.orders import RunJson


class Ordering:
    """Resolves an order's stages and resumed job, and snapshots its folders. It knows how far each has been read."""

    def __init__(self, node: Node, staging: Staging) -> None:
        self._node = node
        self._staging = staging
        self.reading: dict[tuple[str | None, str], Progress] = {}  # By token and Idempotency-Key.

    async def prepare(
        self, request: Request, body: Mapping[str, Any], *, is_repeat: bool
    ) -> tuple[Json, Attachments]:
        """The order as it is stored, and what goes with it. A repeat of one that was taken needs nothing."""
        token, jobs = token_name_of(request), self._node.jobs
        require_owner_for(request, body, ["send_image"])
        given = await self._staging.placed(body, token, is_repeat=is_repeat)
        if not given.get("image") and not given.get("resume"):
            return given, NOTHING
        resumed, kept = None, dict[str, Sent]()
        if given.get("resume"):
            resumed = jobs.find(given["resume"], caller_of(request))
            given, kept = self._resuming(resumed, given, token)
        secrets = given.get("secrets") or {}
        given |= {"secrets": dict.fromkeys(secrets, "")} if secrets else {}
        if is_repeat:
            return given, NOTHING
        order, key = JobOrder.of(given), (token, request.headers.get("idempotency-key", ""))
        _require_folders(order, kept)
        self.reading[key] = progress = Progress()
        try:
            with self._staging.holding([order.inputs, *(each.folder for each in order.sources)]):
                if token and order.has_files:
                    await jobs.snapshots.make_room(token, jobs.trees_in_use())
                take = partial(jobs.snapshots.take, order, token, progress, kept, resumed)
                attached = (
                    await cancel_on_disconnect(request, take) if order.has_files or resumed else NOTHING
                )
        except CannotDo as error:
            raise BadInput(str(error)) if error.code in ("file", "not_found", "image") else error from None
        finally:
            self.reading.pop(key, None)
        if resumed and not attached.checkpoints:
            raise CannotDo(
                "no_checkpoint", f"the job {resumed.id[:8]} has left no checkpoint, or one over a week ago."
            )
        await jobs.volumes.prepare(order, token)
        return given, attached._replace(secrets=secrets)

    def _resuming(self, run: Run, given: Json, token: str | None) -> tuple[Json, dict[str, Sent]]:
        """Its order with these changes, and those of its trees that they leave as they were."""
        if not run.state.is_final:
            raise CannotDo("not_finished", f"the job {run.id[:8]} is {run.state}. Stop it first.")
        if run.token != token:
            raise CannotDo(
                "forbidden", f"the job {run.id[:8]} belongs to the token {run.token}. Resume it with that."
            )
        old, new = self._node.history.order_of_job(run.id), _without_nulls(given)
        if lost := [name for name in run.order.spec.secrets if name not in new.get("secrets", ())]:
            raise BadInput(f"secrets are not kept, so give them again: {', '.join(lost)}.")
        known = ON_A_HELD_LEASE if "lease" in new else RunJson.__annotations__
        dropped = {"lease", "secrets", *(["send_image"] if "image" in new else [])}
        order = {
            name: value
            for name, value in _without_nulls({"retry": old.get("keep"), **old}).items()
            if name in known and name not in dropped
        }
        order |= (
            new
            | {"resume": run.id}
            | ({"env": order["env"] | new["env"]} if "env" in order.keys() & new else {})
        )
        check(RunJson, order)
        again = {"in"} if new.keys() & {"inputs", "exclude", "gitignore"} else set()
        again |= {IMAGE} if new.keys() & {"image", "send_image"} else set()
        again |= {*map(mount_name, range(len(run.order.sources)))} if "data" in new else set()
        return order, {name: sent for name, sent in run.trees.items() if name not in again}


def _without_nulls(order: Mapping[str, Any]) -> Json:
    return {name: value for name, value in order.items() if value is not None}


def _require_folders(order: JobOrder, kept: Mapping[str, Sent]) -> None:
    """So that a bad path fails before anything is paid for."""
    exclude_spec(order.exclude)
    if order.inputs and "in" not in kept:
        _require("--in", order.inputs, Path.stat)
    for at, source in enumerate(order.sources):
        if source.folder and mount_name(at) not in kept:
            _require("--data", source.folder, Path.stat)
    if order.outputs:
        _require("--out", order.outputs, partial(Path.mkdir, parents=True, exist_ok=True))


def _require(option: str, path: str, act: Callable[[Path], object]) -> None:
    try:
        act(Path(path))
    except (OSError, ValueError) as error:
        cause = (
            "it is a file"
            if isinstance(error, FileExistsError)
            else getattr(error, "strerror", "it is no path")
        )
        raise BadInput(f"{option}: {printable(path)[-200:]} cannot be used: {str(cause).lower()}.") from None
