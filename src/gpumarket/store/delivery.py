"""Delivers the outbox to the hooks: at least once, and in order for each lease."""

import logging
from collections import Counter
from contextlib import suppress

import trio

from gpumarket.ports.clock import Alarm, Clock
from gpumarket.ports.settlement import Hook, HookGone
from gpumarket.records.errors import CannotDo, TryLater
from gpumarket.store.database import Statements, StoreError
from gpumarket.store.outbox import OutboxRows

log = logging.getLogger(__name__)

HANDLE_WITHIN_S = 30
MAX_WAITING_LEASES = 10_000

_RETRIES_AT_ONCE = 64


class Outbox:
    """One hook's queue. A lease whose event keeps failing holds up no other lease."""

    def __init__(self, sql: Statements, clock: Clock, name: str, hook: Hook) -> None:
        self._sql = sql
        self._rows = OutboxRows(sql)
        self._clock = clock
        self.name = name
        self._hook = hook
        self._due_ms = dict.fromkeys(self._rows.waiting_leases(name), 0)
        self._failures: Counter[str] = Counter()
        self._alarm = Alarm(clock)
        self.is_stopped = False
        self._paused_until_ms = 0  # Its server's Retry-After is for all events.
        self.last_error: str | None = None
        if why := self._rows.why_stopped(name):
            self._stop(why)

    @property
    def overflowing(self) -> bool:
        return len(self._due_ms) >= MAX_WAITING_LEASES

    def notice(self, lease_id: str) -> None:
        if lease_id not in self._due_ms:
            self._due_ms[lease_id] = 0
            self._alarm.ring()

    async def run(self) -> None:
        clock = self._clock
        while not self.is_stopped:
            if (left_ms := self._paused_until_ms - clock.steady_ms()) > 0:
                await clock.sleep(left_ms)
            now_ms = clock.steady_ms()
            due = [lease_id for lease_id, due_ms in self._due_ms.items() if due_ms <= now_ms]
            # Leases that are not failing go first, and a retry gets its turn only when they have none left.
            fresh = [lease_id for lease_id in due if lease_id not in self._failures]
            for lease_id in fresh or sorted(due, key=self._due_ms.__getitem__)[:_RETRIES_AT_ONCE]:
                await self._deliver_next(lease_id)
                if self.is_stopped or (
                    lease_id in self._failures and not (fresh and self._paused_until_ms <= now_ms)
                ):
                    break
            await self._alarm.sleep(min(self._due_ms.values(), default=float("inf")) - clock.steady_ms())

    async def _deliver_next(self, lease_id: str) -> None:
        try:
            found = self._rows.first(self.name, lease_id)
            if found is None:
                del self._due_ms[lease_id]
                return
            number, event = found
            with trio.move_on_after(HANDLE_WITHIN_S) as limit:
                await self._hook.handle(event)
            if limit.cancelled_caught:
                raise CannotDo("hook_failed", f"it took more than {HANDLE_WITHIN_S} s")
            with self._sql.atomic():
                self._rows.remove(number)
        except HookGone as gone:
            self._stop(str(gone))
            log.warning("the %s hook is stopped: %s", self.name, gone)
            with suppress(StoreError), self._sql.atomic():
                self._rows.stop(self.name, gone.address, str(gone))
        except Exception as error:  # A hook is other people's code, and may raise anything.
            self._failed(lease_id, error)
        else:
            del self._failures[lease_id]
            if not self._failures:
                self.last_error = None

    def _stop(self, why: str) -> None:
        self.is_stopped = True
        self.last_error = (
            f"{why}, so it is sent nothing more, and its events are kept. "
            "Start again with --webhook URL to renew it, or with --webhook none to remove it"
        )

    def _failed(self, lease_id: str, error: Exception) -> None:
        self._failures[lease_id] += 1
        try:
            wait_s = min(86_400.0, max(0.1, self._hook.retry_after_s(self._failures[lease_id])))
        except Exception:
            wait_s = Hook.retry_after_s(self._hook, self._failures[lease_id])
        if isinstance(error, TryLater):
            wait_s = min(86_400.0, max(1.0, error.after_s))
            self._paused_until_ms = self._clock.steady_ms() + int(wait_s * 1000)
        self._due_ms[lease_id] = self._clock.steady_ms() + int(wait_s * 1000)
        self.last_error = str(error) if isinstance(error, CannotDo) else repr(error)
        log.warning("the %s hook failed, and is tried again in %g s: %s", self.name, wait_s, self.last_error)
