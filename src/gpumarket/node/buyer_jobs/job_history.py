"""Remembers where a job's files and image are, how long it ran and where it failed, for choosing its next seller."""

import hashlib
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from attrs import define

from gpumarket.lease.agreement import Agreement
from gpumarket.lease.jobs.job import CHECKPOINT
from gpumarket.lease.jobs.order import Run
from gpumarket.lease.jobs.trees import Sent
from gpumarket.node.buyer.preference import LEAST_START_MS, Preference, Suspicion
from gpumarket.ports.clock import Clock
from gpumarket.records.money import short_usd
from gpumarket.records.units import DAY_MS, HOUR_MS, format_duration
from gpumarket.store.placements import Placement
from gpumarket.store.store import Store

KEEP_MS = 7 * DAY_MS  # As long as a seller keeps its cache.

_USUAL_BYTES_A_MS = 2500  # 20 Mbit/s, until a transfer has shown what the link does.
_LEAST_TIMED_BYTES = 4 * 2**20
_LEAST_RUN_MS = 60_000
_SAVES_EVERY_MS = 600_000  # A guess, for a job that is known to save.
_LINK = "link"


class Part(NamedTuple):
    """One of the trees that a try of a job needs."""

    name: str
    what: str  # In words.
    sent: Sent


@define(eq=False, slots=False)
class JobHistory:
    """It only guesses, since a seller may have dropped anything. What a job learns is saved with its next step."""

    _clock: Clock
    _store: Store

    def __attrs_post_init__(self) -> None:
        self._unsaved: dict[tuple[str, str], Placement] = {}

    def preference(self, run: Run, parts: Iterable[Part]) -> Preference:
        rows, saved_ms, start_ms = self._store.placements, Counter[str](), LEAST_START_MS
        speed = next((each.size / each.took_ms for each in rows.of(_LINK)), _USUAL_BYTES_A_MS)
        for name, _, (tree, slot, new_bytes, _) in parts:
            start_ms += int(tree.size / speed)
            for placed in rows.of(slot):
                alike = 0 if name == CHECKPOINT else max(0, min(placed.size, tree.size - new_bytes))
                saved_ms[placed.seller] += int((tree.size if placed.digest == tree.digest else alike) / speed)
        images = rows.of(_image_slot(run))
        image_ms = max((each.took_ms for each in images), default=0)
        saved_ms.update({placed.seller: image_ms for placed in images})
        ran_ms = next((max(each.took_ms, _LEAST_RUN_MS) for each in rows.of(_run_slot(run))), None)
        run_ms = min(filter(None, (ran_ms, run.order.limits.term_ms)), default=HOUR_MS)
        saves = run.order.is_pooled or bool(run.checkpoints or rows.of(_saves_slot(run)))
        return Preference(
            run_ms,
            # A term is only an upper bound, so it does not say that so much could be lost.
            unsaved_ms=_SAVES_EVERY_MS if saves else min(run_ms, ran_ms or HOUR_MS),
            saves_on_notice=saves,
            start_ms=start_ms + image_ms,
            saved_ms={seller: ms for seller, ms in saved_ms.items() if ms >= 1000},
            suspects=self.suspects(run),
        )

    def suspects(self, run: Run) -> dict[str, Suspicion]:
        """The sellers at which the very same job has failed, if it has worked nowhere since."""
        rows = self._store.placements.of(_failure_slot(run))
        return {each.seller: Suspicion(each.digest) for each in rows if each.digest}

    def note_suspect(self, run: Run, seller: str, suspicion: Suspicion | None) -> None:
        self._note(_failure_slot(run), seller, suspicion or "", 0, 0)

    def note_tree(self, seller: str, sent: Sent) -> None:
        self._note(sent.slot, seller, sent.tree.digest, sent.tree.size, 0)

    def note_transfer(self, size: int, took_ms: int) -> None:
        if size >= _LEAST_TIMED_BYTES and took_ms > 0:
            self._note(_LINK, "", "", size, took_ms)

    def note_image(self, run: Run, seller: str, took_ms: int) -> None:
        earlier = (each.took_ms for each in self._store.placements.of(_image_slot(run)))
        self._note(_image_slot(run), seller, "", 0, max(took_ms, *earlier, 0))

    def note_run(self, run: Run, took_ms: int) -> None:
        self._note(_run_slot(run), "", "", 0, took_ms)
        if run.checkpoints:
            self._note(_saves_slot(run), "", "", 0, 0)

    def save(self) -> None:
        """In the caller's transaction."""
        unsaved, self._unsaved = self._unsaved, {}
        for placement in unsaved.values():
            self._store.placements.save(placement)

    def prune(self) -> None:
        self._store.placements.prune(self._clock.now_ms() - KEEP_MS)

    def _note(self, slot: str, seller: str, digest: str, size: int, took_ms: int) -> None:
        self._unsaved[slot, seller] = Placement(slot, seller, digest, size, took_ms, self._clock.now_ms())


def reason_for(preference: Preference | None, agreement: Agreement) -> str:
    """Why this seller was chosen, if that was more than its price."""
    if not preference or not (chosen := preference.estimates.get(agreement.seller)):
        return ""
    told, more = "", agreement.rate - preference.cheapest_rate
    if chosen.saved_ms:
        saved = format_duration(round(chosen.saved_ms, -3))
        told += f". It has had this job's files or image, which saves about {saved}"
    if more <= 0:
        return told
    cheapest = preference.cheapest
    if cheapest and chosen.outlook.interruptions < 0.9 * cheapest.outlook.interruptions:
        told += (
            f". It should run {1 / chosen.outlook.interruptions:.1f} h between interruptions, "
            f"and the cheapest {1 / cheapest.outlook.interruptions:.1f} h"
        )
    if cheapest and chosen.speed > 1.1 * cheapest.speed:
        told += f". By the proofs, its card is {chosen.speed / cheapest.speed:.1f} times as fast"
    return told and (
        f"{told}. That is worth its ${short_usd(more)} an hour above the cheapest, "
        f"for a job of about {format_duration(round(preference.run_ms, -3))}"
    )


def _image_slot(run: Run) -> str:
    return f"image {run.order.spec.image} {run.order.spec.setup or ''}"[:1000]


def _run_slot(run: Run) -> str:
    spec = run.order.spec
    return f"run {spec.image} {run.order.inputs or ''} {' '.join(spec.command[:2])}"[:1000]


def _saves_slot(run: Run) -> str:
    return f"saves {_run_slot(run)}"


def _failure_slot(run: Run) -> str:
    """The same only for the same image, command, settings and files, on the same kind of card."""
    trees = sorted((name, sent.tree.digest) for name, sent in run.trees.items())
    return "failed " + hashlib.sha256(repr((run.order.spec, run.order.request, trees)).encode()).hexdigest()
