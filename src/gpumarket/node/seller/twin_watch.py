"""Tells this node's own asks from those of another node that runs from a copy of its home."""

import logging
from collections import deque

from gpumarket.market.ask import MAX_EARLY_MS, Ask
from gpumarket.ports.clock import Clock

log = logging.getLogger(__name__)

TWIN = (
    "another node is signing asks with this node's key, so this one has stopped selling. Its home is running on "
    "two machines: stop one, and run `gpumarket resume` on the other."
)

_REMEMBERED = 1024


class TwinWatch:
    """Knows each ask that was signed here above some `seq`. So any other above that is a twin's."""

    def __init__(self, clock: Clock, highest_seq: int) -> None:
        self._clock = clock
        self._above_seq = max(highest_seq, clock.now_ms())
        self._signed: deque[tuple[str, int]] = deque()
        self.has_twin = False

    def note_signed(self, ask: Ask) -> None:
        self._signed.append((ask.key[1], ask.seq))
        if len(self._signed) > _REMEMBERED:
            self._above_seq = max(self._above_seq, self._signed.popleft()[1])

    def notice(self, ask: Ask) -> None:
        """One that has come from elsewhere, with this node's key."""
        is_current = ask.created_ms - MAX_EARLY_MS <= self._clock.now_ms() < ask.expires_ms
        is_anothers = ask.seq > self._above_seq and (ask.key[1], ask.seq) not in self._signed
        if is_current and is_anothers and not self.has_twin:
            log.error(TWIN)
            self.has_twin = True

    def forget(self) -> None:
        """The owner's word that the other node is gone."""
        self.has_twin, self._above_seq = False, max(self._above_seq, self._clock.now_ms())
