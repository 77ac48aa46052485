"""Follows a private market's hub to a new address, which the operator's node names."""

import logging
from contextlib import suppress

from attrs import define

from gpumarket.node.private.member_gate import MemberGate
from gpumarket.ports.clock import Alarm, Clock
from gpumarket.ports.hub import HubConnection
from gpumarket.records.errors import BadInput, CannotDo
from gpumarket.store.database import StoreError
from gpumarket.store.store import Store

log = logging.getLogger(__name__)

_RETRY_MS = 2000
_LONGEST_RETRY_MS = 300_000


@define(eq=False, slots=False)
class HubAddress:
    """It changes the hub's URL only when the pinned key answers at the new one and not at the old. So a member
    keeps its own way to the hub while that works, and an operator cannot swap the hub."""

    _clock: Clock
    _store: Store
    _hub: HubConnection
    _gate: MemberGate

    def __attrs_post_init__(self) -> None:
        self._alarm = Alarm(self._clock)
        self._configured = self._hub.url
        if self._gate.is_operator:
            self._gate.tell_of_hub(self._hub.url)
            return
        moved = self._store.notes.get("hub_moved") or {}
        if (moved.get("key"), moved.get("from")) == (self._hub.key, self._configured):
            with suppress(BadInput):
                self._hub.move_to(moved["to"])
        self._gate.hub_watchers.append(self._alarm.ring)

    async def run(self) -> None:
        retry_ms = _RETRY_MS
        while True:
            if not (url := self._gate.hub_url) or url == self._hub.url:
                retry_ms = _RETRY_MS
                await self._alarm.sleep()
            elif not await self._follow(url):
                await self._alarm.sleep(retry_ms)
                retry_ms = min(2 * retry_ms, _LONGEST_RETRY_MS)

    async def _follow(self, url: str) -> bool:
        hub = self._hub
        with suppress(BadInput, CannotDo):
            if not await hub.answers_at(hub.url) and await hub.answers_at(url):
                hub.move_to(url)
                log.info("the hub has moved to %s", hub.url)
                with suppress(StoreError):  # After a restart it would find it again.
                    self._store.notes.put(
                        "hub_moved", {"key": hub.key, "from": self._configured, "to": hub.url}
                    )
        return hub.url == url
