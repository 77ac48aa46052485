"""Choosing several machines that go together."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import islice, product

from gpumarket.market.search.index import Match

_MOST_VALUES = 16  # Combinations for one offer. It may name many countries.


def choose_group(
    matches: Iterable[Match], nodes: int, same: Sequence[str] = (), beside: Sequence[Match] = ()
) -> list[Match]:
    """The cheapest that make `nodes` together with `beside`, or none. `matches` come in the order preferred.

    Each is another seller's, and all share a value of each label in `same`."""

    def values(match: Match) -> list[tuple[str, ...]]:
        return list(islice(product(*(match.offer.labels.get(key, ()) for key in same)), _MOST_VALUES))

    wanted, taken = nodes - len(beside), {match.ask.seller for match in beside}
    allowed = set.intersection(*(set(values(match)) for match in beside)) if beside else None
    groups: defaultdict[tuple[str, ...], dict[str, Match]] = defaultdict(dict)
    for match in matches:
        for value in values(match) if match.ask.seller not in taken else ():
            if (allowed is None or value in allowed) and len(groups[value]) < wanted:
                groups[value].setdefault(match.ask.seller, match)
    whole = [list(group.values()) for group in groups.values() if len(group) == wanted]
    return min(whole, key=lambda group: sum(match.rate for match in group), default=[])
