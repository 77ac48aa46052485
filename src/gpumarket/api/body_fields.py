"""JSON Schema for each field that a body may have. tests/api holds these to what the routes really accept."""

from collections.abc import Iterable
from typing import Any

from gpumarket.lease.agreement import MAX_TERM_MS
from gpumarket.lease.bid import MAX_PRIORITY
from gpumarket.lease.jobs.group import FIRST_LINK_PORT, MAX_NODES, MAX_PORTS
from gpumarket.lease.jobs.order import MAX_EXCLUDES
from gpumarket.lease.token import MAX_QUOTA, NAME, Scope
from gpumarket.market.offers.gpu import ACCESS_MODES, INTERCONNECTS
from gpumarket.market.offers.offer import MAX_ALLOWED
from gpumarket.market.offers.price_blocks import MAX_CARDS
from gpumarket.market.offers.terms import MAX_NOTICE_MS, MAX_PATTERNS
from gpumarket.records.fields import MAX_INTEGER
from gpumarket.records.units import HOUR_MS

Schema = dict[str, Any]

_USD = r"\$?\s*([0-9]{1,9}(\.[0-9]{0,40})?|\.[0-9]{1,40})"


def _whole(least: int = 1, most: int = MAX_INTEGER) -> Schema:
    return {"type": "integer", "minimum": least, "maximum": most}


def _text(longest: int = 256, **more: object) -> Schema:
    return {"type": "string", "minLength": 1, "maxLength": longest, **more}


def _list(item: Schema, most: int, **more: object) -> Schema:
    return {"type": "array", "items": item, "maxItems": most, **more}


def _one_of(choices: Iterable[str]) -> Schema:
    return {"type": "string", "enum": [*map(str, choices)]}


def _usd(also: str = "") -> Schema:
    number = {"type": "number", "minimum": 0, "exclusiveMaximum": 10**9}
    return {"anyOf": [{"type": "string", "pattern": rf"^\s*({_USD}{also})\s*$"}, number]}


def _map(value: Schema, **more: object) -> Schema:
    return {"type": "object", "additionalProperties": value, **more}


_FLAG: Schema = {"type": "boolean"}
_PATH = _text(4096, pattern="^(/|staged:[A-Za-z0-9_-]{1,64}$)")
_WORD: Schema = {"type": "string", "pattern": r"^[^\x00]*$"}

# By a field's name, or by its shape's and its own where the name has two meanings.
FIELDS: dict[str, tuple[Schema, str]] = {
    "gpu": ({"anyOf": [_list(_text(128), 32), _text(128)]}, "Any of these cards, such as H100 or 4090."),
    "count": (_whole(1, MAX_CARDS), "Cards on one machine. 1 if absent."),
    "vram_mb": (_whole(), "At least this many MiB on each card."),
    "interconnect": (_one_of(INTERCONNECTS), "Between its cards."),
    "access": (_one_of(ACCESS_MODES), "How a card is handed over."),
    "vcpu": (_whole(), "At least this many processors."),
    "ram_mb": (_whole(), "At least this many MiB of memory."),
    "disk_gb": (_whole(), "At least this much disk."),
    "cuda": (_text(), "At least this version, such as 12.4."),
    "max_price": (_usd(), "USD an hour for the whole lease, at most."),
    "in_stock": (_FLAG, "Only what is known to be in stock, as every ask is."),
    "affinities": (_list(_text(400), 32), "Rules on labels, such as arch=amd64 or compute.gflops>1000."),
    "min_reliability": ({"type": "number", "minimum": 0, "maximum": 1}, "Of the seller."),
    "jobs": (_FLAG, "Only sellers that run jobs for this node."),
    "egress": (_FLAG, "Jobs may reach the internet. In an offer, only the owner's token may set it."),
    "overrides": (_FLAG, "Only sellers that follow a job's workdir, entrypoint and user."),
    "image": (_text(), "A container image, such as python:3.12."),
    "term_ms": (_whole(1, MAX_TERM_MS), "How long it may run. The seller must stay open for so long."),
    "RequestJson.term_ms": (_whole(), "The seller must stay open for so long."),
    "SearchJson.term_ms": (_whole(), "The seller must stay open for so long."),
    "limit": (_whole(), "Only the cheapest so many."),
    "budget": (_usd(), "USD in all, at most. That of a lease, a job or a bid must be above 0."),
    "command": (_list(_WORD, 4096), "In place of the image's own."),
    "env": (
        _map(_WORD, propertyNames={"pattern": "^[A-Za-z_][A-Za-z0-9_]{0,127}$"}),
        "The job's environment.",
    ),
    "workdir": (
        {"type": "string", "maxLength": 4096, "pattern": r"^(/[^\x00\n]*)?$"},
        "Where it starts. Empty for the image's own. If absent, /in with inputs, and else the image's own.",
    ),
    "entrypoint": (
        {"type": "string", "maxLength": 4096, "pattern": r"^[^\x00\n]*$"},
        "One program, in place of the image's entrypoint and command. Empty for none.",
    ),
    "user": (
        _text(pattern="^[A-Za-z0-9_][A-Za-z0-9_.-]{0,31}(:[A-Za-z0-9_][A-Za-z0-9_.-]{0,31})?$"),
        "USER or USER:GROUP, by name or number, in place of the image's own.",
    ),
    "inputs": (_PATH, "For /in: staged:NAME, or with the owner's token a folder on the node's machine."),
    "exclude": (
        _list(_text(1024), MAX_EXCLUDES),
        "Patterns, as in .gitignore, to leave out of unstaged inputs.",
    ),
    "gitignore": (_FLAG, "Leave .git, and what git ignores, out of unstaged inputs."),
    "outputs": (_PATH, "For /out: staged:NAME, or with the owner's token a folder on the node's machine."),
    "prepay_ms": (_whole(1, MAX_TERM_MS), "Pay this far ahead, so that the node may go offline."),
    "retry": (_FLAG, "Go on elsewhere if the seller drops the job."),
    "lease": (_text(), "Run on this lease, which is held already. No request or limit can go with it."),
    "priority": (_whole(-MAX_PRIORITY, MAX_PRIORITY), "The highest is served first. 0 if absent."),
    "keep": (_FLAG, "Replace a lease that was lost or reclaimed."),
    "expires_in_ms": (_whole(1, MAX_TERM_MS), "From now, after which it rents no more."),
    "now": (_FLAG, "Fill it from the book as that stands, or fail. The answer waits for that."),
    "nodes": (_whole(1, MAX_NODES), "Machines, all or none. 1 if absent."),
    "same": (_list(_text(128), 4), "Labels that must have one value across the machines."),
    "ports": (
        _list(_whole(1, FIRST_LINK_PORT - 1), MAX_PORTS),
        "At which the group's jobs reach each other.",
    ),
    "daily_usd": (_usd(), "USD in any 24 hours, at most."),
    "offers": (
        {"type": ["object", "array"]},
        "An offer, a list or a descriptor. If absent, cards are detected.",
    ),
    "devices": (_list(_text(), 1024), "A CDI name for each declared card. Only with the owner's token."),
    "price": (_usd("|[Aa][Uu][Tt][Oo]"), "USD an hour for one detected card, or auto."),
    "floor": (_usd(), "The least that an automatic price may come to."),
    "electricity": (_usd(), "USD for a kWh, which sets a floor."),
    "hours": (_list(_text(), 32), "When it is on sale, such as 22:00-08:00."),
    "playing": (_list(_text(), 64), "Programs for which the cards are taken back."),
    "quiet_ms": (_whole(1000, 24 * HOUR_MS), "How long a card must be unused before it is listed again."),
    "max_temp_c": (_whole(40, 110), "Above this, a card is taken back."),
    "voucher_every_ms": (_whole(100, HOUR_MS), "How often a buyer pays."),
    "credit_window_ms": (_whole(1000, 24 * HOUR_MS), "How long it serves unpaid: two vouchers or more."),
    "labels": ({"type": "object"}, "For affinities to match."),
    "allow": (_list(_text(), MAX_ALLOWED), "Keys that may run jobs, and pay in IOUs."),
    "images": (_list(_text(), MAX_PATTERNS), "Patterns of the images that jobs may use, such as pytorch/*."),
    "registries": (_list(_text(), 32), "Private ones that jobs may pull from. Only with the owner's token."),
    "notice_ms": (_whole(0, MAX_NOTICE_MS), "From a job's SIGTERM to its kill."),
    "job_disk_mb": (_whole(1, 2**30), "What a job may write."),
    "MeasuredJson.labels": (_map(_whole(0)), "The standard network.* and storage.* labels."),
    "gflops": (_map(_whole(0), maxProperties=1024), "By a card's id."),
    "address": (_text(pattern=r"^\s*0[xX][0-9a-fA-F]{40}\s*$"), "An EVM address. Mixed case is a checksum."),
    "usd": (_usd(), "A withdrawal without it takes all that is free. A pass needs more than 0."),
    "InviteOrderJson.name": (_text(), "Whom it is for."),
    "credit": (_usd(), "A starting balance at this home's hub."),
    "max_cards": (_whole(0, MAX_QUOTA), "Rented at one time, at most."),
    "TokenOrderJson.name": (
        {"type": "string", "pattern": f"^{NAME}$"},
        "No other token may ever have had it.",
    ),
    "scopes": (_list(_one_of(Scope), 8, minItems=1), "What it may do."),
}
