"""What is known of one unfinished job, and every write of its row."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from attrs import define

from gpumarket.lease.jobs.job import JobState, JobStatus
from gpumarket.lease.jobs.order import Happening, Run
from gpumarket.lease.jobs.timeline import Timeline
from gpumarket.node.buyer_jobs.job_history import JobHistory
from gpumarket.ports.clock import Clock
from gpumarket.records.units import format_duration
from gpumarket.store.database import StoreError
from gpumarket.store.store import Store

MAX_EVENTS = 200


@define(eq=False, slots=False)
class JobRecord:
    """Its counts and times are saved with its next step."""

    _clock: Clock
    _store: Store
    _history: JobHistory
    _on_end: Callable[[], None]
    secrets: Mapping[str, str]  # They are stored nowhere.
    run: Run

    def __attrs_post_init__(self) -> None:
        self.timeline = Timeline(self.run.spans, self._clock.steady_ms())
        self.sent_bytes, self.received_bytes = self.run.sent_bytes, self.run.received_bytes

    @property
    def lacks_secrets(self) -> bool:
        """As after a restart."""
        return bool(self.run.order.spec.secrets and not self.secrets)

    def end(self, status: JobStatus, **changes: Any) -> None:
        if self.run.was_idle and status.state is JobState.CANCELLED:
            detail = f"nothing happened in it for {format_duration(self.run.order.idle_ms or 0)}."
            status = status._replace(cause="idle", detail=detail)
        self.save(
            status.detail or "",
            status=status._replace(pulled=None, image_bytes=None, unpacked=None),
            allowance=None,
            **changes,
        )
        self.secrets = {}
        self._on_end()

    def tell(self, detail: str) -> None:
        if detail != self.run.events[-1].detail:
            with suppress(StoreError):
                self.save(detail)

    def save(self, event: str | None = None, **changes: Any) -> None:
        counts = {"sent_bytes": self.sent_bytes, "received_bytes": self.received_bytes}
        changes |= counts | {"spans": self.timeline.spans(self._clock.steady_ms())}
        new, store = replace(self.run, **changes), self._store
        if event is not None and (len(new.events) < MAX_EVENTS or "status" in changes):
            new = replace(new, events=(*new.events, Happening(self._clock.now_ms(), new.state, event)))
        with store.atomic():
            store.runs.save(new)
            self._history.save()
        self.run = new
