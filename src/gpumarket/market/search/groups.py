"""Choosing several machines that go together."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import combinations, islice, product, starmap
from math import inf

from gpumarket.market.ask import AskKey
from gpumarket.market.search.index import Match
from gpumarket.market.steps import ASKS_AT_ONCE, Steps, finish, for_each

_MOST_VALUES = 16  # Combinations for one offer. It may name many countries.
_MOST_CONSIDERED, _MOST_GROWN = 128, 16

Distance = Callable[[Match, Match], float]


def choose_group(
    matches: Iterable[Match], nodes: int, same: Sequence[str] = (), beside: Sequence[Match] = ()
) -> Steps[list[Match]]:
    """The cheapest that make `nodes` together with `beside`, or none. `matches` come in the order preferred.

    Each is another seller's, and all share a value of each label in `same`."""
    wanted, taken = nodes - len(beside), {match.ask.seller for match in beside}
    allowed = set.intersection(*(set(_values(match, same)) for match in beside)) if beside else None
    groups: defaultdict[tuple[str, ...], dict[str, Match]] = defaultdict(dict)

    def place(match: Match) -> None:
        for value in _values(match, same) if match.ask.seller not in taken else ():
            if (allowed is None or value in allowed) and len(groups[value]) < wanted:
                groups[value].setdefault(match.ask.seller, match)

    yield from for_each(matches, place)
    whole = [list(group.values()) for group in groups.values() if len(group) == wanted]
    return min(whole, key=lambda group: sum(match.rate for match in group), default=[])


def contenders(
    ranked: list[Match], nodes: int, same: Sequence[str], beside: Sequence[Match]
) -> Steps[list[Match]]:
    """Of a long ranking, those that `choose_close_group` could choose."""
    if len(ranked) <= ASKS_AT_ONCE:
        return ranked
    first, cheapest = ranked[:_MOST_CONSIDERED], (yield from choose_group(ranked, nodes, same, beside))
    return first + [match for match in cheapest if match not in first]


def choose_close_group(
    ranked: Sequence[Match], nodes: int, same: Sequence[str], beside: Sequence[Match], distance: Distance
) -> list[Match]:
    """As `choose_group`, but a group counts as dearer by the greatest distance in it. An infinite one rules it out.

    It grows a group from each of the first few, so it may overlook the very best."""
    pool, wanted = ranked[:_MOST_CONSIDERED], nodes - len(beside)
    # The order preferred is not always that of price, and must hold between sellers that are as close.
    costs = dict(
        zip((match.ask.key for match in ranked), sorted(match.rate + 1 for match in ranked), strict=True)
    )
    values = {match.ask.key: {*_values(match, same)} for match in (*pool, *beside)}
    known: dict[tuple[AskKey, AskKey], float] = {}

    def apart(one: Match, other: Match) -> float:
        if (found := known.get(keys := (one.ask.key, other.ask.key))) is None:
            found = known[keys] = inf if one.ask.seller == other.ask.seller else distance(one, other)
        return found

    def grown(first: list[Match]) -> list[Match]:
        group, news = [*first], [*beside, *first]
        shared = set.intersection(*(values[match.ask.key] for match in news))
        left = [(0.0, match) for match in pool]
        while len(group) < wanted:
            left = [(max(far, *(apart(new, match) for new in news)), match) for far, match in left]
            left = [(far, match) for far, match in left if far < inf and values[match.ask.key] & shared]
            if not left:
                return []
            news = [min(left, key=lambda each: costs[each[1].ask.key] * (1 + each[0]))[1]]
            group, shared = group + news, shared & values[news[0].ask.key]
        return group

    def cost(group: list[Match]) -> float:
        pairs = (*combinations(group, 2), *product(beside, group))
        return sum(costs[match.ask.key] for match in group) * (1 + max(starmap(apart, pairs)))

    firsts = [[]] if beside else [[match] for match in pool[:_MOST_GROWN]]
    groups = [finish(choose_group(ranked, nodes, same, beside)), *map(grown, firsts)]
    best = min(filter(None, groups), key=cost, default=[])
    return best if best and cost(best) < inf else []


def _values(match: Match, same: Sequence[str]) -> list[tuple[str, ...]]:
    return list(islice(product(*(match.offer.labels.get(key, ()) for key in same)), _MOST_VALUES))
