"""The changes of the book that an index has yet to take in."""

from collections.abc import Callable
from itertools import islice

from gpumarket.market.ask import Ask, AskKey
from gpumarket.market.steps import Steps

_AT_ONCE = 64


class Backlog:
    """Keeps indexing off the path by which asks arrive. An ask that changes many times meanwhile is indexed once."""

    def __init__(
        self,
        unseen: dict[AskKey, Ask | None],
        current: Callable[[AskKey], Ask | None],
        apply: Callable[[Ask | None, Ask | None], None],
    ) -> None:
        self.waiting = unseen  # Oldest first, each with the ask that the index still has.
        self._current = current
        self._apply = apply
        self._taken = 0

    def note(self, old: Ask | None, new: Ask | None) -> None:
        # One that came and went unseen is forgotten, or keys that keep changing would grow this without bound.
        if (ask := old or new) and self.waiting.setdefault(ask.key, old) is None and new is None:
            del self.waiting[ask.key]

    def catch_up(self) -> Steps[None]:
        """With what has changed so far. Later changes may be left, so that no flood keeps a search waiting."""
        waiting, until = self.waiting, self._taken + len(self.waiting)
        while True:
            for key in [*islice(waiting, _AT_ONCE)]:
                self._apply(waiting.pop(key), self._current(key))
                self._taken += 1
            if not waiting:
                return waiting.clear()  # This frees its table, which would be slow to walk.
            if self._taken >= until:
                return None
            yield
