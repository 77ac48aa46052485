"""Promise 2 in a private market: a lease goes only to a member, and only within its share."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from sim.checks.finding import Finding
from sim.evidence import Evidence

_NEWS_WITHIN_MS = 5000
_REPORTS_WITHIN_MS = 40_000  # After trouble, the operator has heard from every seller again by then.


def leases_go_to_members_within_their_share(evidence: Evidence) -> Iterator[Finding]:
    live: defaultdict[str, dict[str, tuple[str, int]]] = defaultdict(dict)
    for seen in evidence.sightings if evidence.operator else ():
        if seen.role != "seller" or seen.node in evidence.dishonest or not seen.granted:
            continue
        record = evidence.records[seen.lease]
        held, admissions = live[record["buyer"]], evidence.admissions.get(record["buyer"])
        if seen.state == "ended":
            held.pop(seen.lease, None)
        if seen.state == "ended" or seen.lease in held:
            continue
        held[seen.lease] = (seen.node, record["size"]["cards"])
        if not admissions:
            yield Finding.of(seen, "its buyer was never invited")
            continue
        is_revoked = any(a.revoked_ms + _NEWS_WITHIN_MS < seen.at_ms < a.relented_ms for a in admissions)
        if is_revoked and _is_calm(evidence, [seen.node], seen.at_ms):
            yield Finding.of(seen, "its buyer had been revoked")
        # With the operator out of reach, each seller counts only its own.
        is_counted = _is_calm(evidence, [seller for seller, _ in held.values()], seen.at_ms)
        cards = sum(count for seller, count in held.values() if is_counted or seller == seen.node)
        if (most := admissions[-1].max_cards) is not None and cards > most:
            yield Finding.of(seen, f"its buyer has {cards} cards, and a share of {most}")


def _is_calm(evidence: Evidence, sellers: Iterable[str], at_ms: int) -> bool:
    nodes = {evidence.operator or "", *sellers}
    return not any(
        trouble.start_ms <= at_ms <= trouble.end_ms + _REPORTS_WITHIN_MS
        for trouble in evidence.troubles_between(*nodes)
    )
