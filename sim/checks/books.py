"""Promise 8: the books."""

from collections import defaultdict
from collections.abc import Iterator

from sim.checks.finding import Finding
from sim.evidence import Evidence, Look

_SWEPT_WITHIN_MS = 15_000  # A node sweeps its book every 10 s, and before it reads it.


def old_asks_stay_gone_and_books_agree(evidence: Evidence) -> Iterator[Finding]:
    lives: defaultdict[tuple[str, int], list[Look]] = defaultdict(list)
    for look in evidence.looks:
        lives[look.node, look.life].append(look)
    for looks in lives.values():
        yield from _returns(evidence, looks)
        yield from _lingering(evidence, looks)
    if evidence.final_looks is not None:
        yield from disagreements(evidence, evidence.final_looks)


def _returns(evidence: Evidence, looks: list[Look]) -> Iterator[Finding]:
    """A book is not stored, so each run of a node is judged alone."""
    highest: dict[tuple[str, str], int] = {}
    before = looks[0]
    for look in looks:
        for key, ask in look.asks.items():
            # Of two asks with one seq the higher id wins, so an equivocator's may follow its own withdrawal.
            # One that a jump of the clock hid for a moment never left the book.
            was_gone = key not in before.asks and (key, ask.seq) not in before.expired
            came_back = ask.seq == highest.get(key) and was_gone and key[0] not in evidence.dishonest
            if ask.seq < highest.get(key, 0) or came_back:
                yield Finding(look.at_ms, look.node, None, f"an old ask of {evidence.names[key[0]]} returned")
            if ask.expires_ms <= look.its_clock_ms:
                yield Finding(
                    look.at_ms, look.node, None, f"it lists an expired ask of {evidence.names[key[0]]}"
                )
            highest[key] = ask.seq
        before = look


def _lingering(evidence: Evidence, looks: list[Look]) -> Iterator[Finding]:
    since_ms: dict[object, int] = {}
    for look in looks:
        since_ms = {ask: since_ms.get(ask, look.at_ms) for ask in look.expired}
        first_ms = min(since_ms.values(), default=look.at_ms)
        if look.at_ms - first_ms > _SWEPT_WITHIN_MS and not any(
            each.kind in ("asleep", "clock") and each.end_ms >= first_ms and each.start_ms <= look.at_ms
            for each in evidence.troubles[look.node]
        ):
            yield Finding(look.at_ms, look.node, None, "it keeps an ask that expired long ago")


def disagreements(evidence: Evidence, looks: list[Look]) -> Iterator[Finding]:
    """Every book must show the same offers, and for each honest seller just what it has free."""
    for look in looks:
        stock = {key: ask.free for key, ask in look.asks.items() if key[0] not in evidence.dishonest}
        wrong = stock.items() ^ evidence.final_stock.items()
        shown, first = (
            {key: (ask.free, ask.offer) for key, ask in each.asks.items()} for each in (look, looks[0])
        )
        differing = [key for key, _ in wrong] or [k for k in shown | first if shown.get(k) != first.get(k)]
        if differing := [key for key in differing if key[0] not in evidence.flooders]:
            seller = evidence.names[min(differing)[0]]
            yield Finding(look.at_ms, look.node, None, f"its book is still wrong about {seller}")
