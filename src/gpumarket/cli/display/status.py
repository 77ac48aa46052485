"""What `status` shows."""

from collections.abc import Iterator

from gpumarket.cli.display.output import MONEY, counted, print_pairs
from gpumarket.records.keys import short_id
from gpumarket.schema.members import MembershipJson
from gpumarket.schema.status import StatusJson

_MOST_LINKS = 8
_ROUTES = {"direct": "direct", "punched": "direct, through a punched hole", "none": "not connected"}


def print_status(status: StatusJson) -> None:
    dropped = {name: n for name, n in status["counts"].items() if not name.startswith("asks_")}
    resting = "not kept, since the market is large and this node only sells. A search fetches it"
    pairs: list[tuple[str, object]] = [
        ("key", status["key"]),
        ("market", status["market"]),
        *_membership(status["membership"]),
        *(("address", addr) for addr in status["addrs"] or ["none: it only dials out"]),
        *_routes(status),
        ("api", status["api"]),
        *([("publish", status["publish"])] if status["publish"] else []),
        ("pid", status["pid"]),
        ("peers", status["peers"]),
        *(("unreachable", why) for why in status["unreachable"].values()),
        *([("clock", status["clock_warning"])] if status["clock_warning"] else []),
        ("book", f"{counted(status['asks'], 'ask')} with a free card" if status["following"] else resting),
        *_follows(status.get("follows")),
        ("selling", counted(status["offers"], "offer") + ", paused" * status["paused"]),
        (
            "leases",
            f"{status['leases']} live"
            + (f", {counted(status['jobs'], 'job')} here" if status["jobs"] else ""),
        ),
    ]
    if hub := status["hub"]:
        pairs += [("settlement", f"{MONEY[hub['kind']]}, at {hub['url']}"), ("hub key", hub["key"])]
        if hub["last_error"]:
            pairs.append(("hub", f"{counted(hub['waiting'], 'lease')} waiting: {hub['last_error']}"))
    else:
        pairs.append(("settlement", "direct (signed IOUs: no money moves)"))
    for key, count in status["stranded"].items():
        pairs.append(
            ("unsettled", f"{counted(count, 'lease')}, until this node uses the hub {short_id(key)} again")
        )
    for hook in status["hooks"]:
        trouble = f": {hook['last_error']}" if hook["last_error"] else ""
        pairs.append(("hook", f"{hook['kind']}, {counted(hook['waiting'], 'event')} waiting{trouble}"))
    for fault in status.get("faults", ()):  # A node that has not been restarted since an upgrade has none.
        name = fault["id"].rpartition(":")[2][:8]
        pairs.append(("failed", f"the {fault['kind']} {name}: {fault['error']}. See node.log."))
    pairs += [("warning", each["detail"]) for each in status.get("warnings", ())]
    if dropped:
        pairs.append(("dropped", ", ".join(f"{n} {name.replace('_', ' ')}" for name, n in dropped.items())))
    print_pairs(pairs)


def _follows(models: list[str] | None) -> list[tuple[str, object]]:
    if models is None:
        return []
    which = f"only {', '.join(models)}" if models else "no cards"
    return [("follows", f"{which}, so searches and bids miss the rest of the market")]


def _routes(status: StatusJson) -> Iterator[tuple[str, object]]:
    if status["route"] == "relay":
        yield (
            "route",
            f"through the relay {' or '.join(map(short_id, status['relays']))}, since it cannot be dialled",
        )
    else:
        yield (
            "route",
            "direct" if status["route"] == "direct" else "outbound only: just its own peers can rent from it",
        )
    for link in status["links"][:_MOST_LINKS]:
        how = f"through the relay {short_id(link['relay'])}" if link["relay"] else _ROUTES[link["route"]]
        yield f"to {short_id(link['key'])}", how
    if relaying := status["relaying"]:
        counts = (
            f"{counted(relaying['reservations'], 'reservation')}, {counted(relaying['circuits'], 'circuit')}"
        )
        yield "relaying", f"{counts}, {relaying['bytes'] / 1e6:,.1f} MB so far"


def _membership(own: MembershipJson | None) -> Iterator[tuple[str, object]]:
    if own is None:
        return
    cap = "" if own["max_cards"] is None else f", with at most {counted(own['max_cards'], 'card')} at a time"
    words = {"operator": "this node is its operator", "member": f"a member, as {own['name']}{cap}"}
    yield (
        "private",
        words.get(own["state"], "this node is no member" + " any more" * (own["state"] == "revoked")),
    )
    if warning := own.get("warning"):
        yield "warning", warning
    if own["trouble"]:
        yield "credit" if own["state"] == "operator" else "renewal", own["trouble"]
