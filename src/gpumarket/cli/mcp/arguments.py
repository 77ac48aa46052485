"""The tools' arguments as JSON Schema. They have the names of the Python client's keywords, which check them."""

from gpumarket.cli.mcp.grant import Grant
from gpumarket.market.offers.gpu import ACCESS_MODES, INTERCONNECTS
from gpumarket.records.units import format_duration
from gpumarket.schema.market import Json

MOST_ROWS = 50
LONGEST_WAIT_S = 50  # Hosts give a tool about a minute.
MOST_LOG_CHARS = 20_000


def text(about: str, **more: object) -> Json:
    return {"type": "string", "description": about, **more}


def texts(about: str) -> Json:
    return {"type": "array", "items": {"type": "string"}, "description": about}


def whole(about: str, least: int = 1, **more: object) -> Json:
    return {"type": "integer", "minimum": least, "description": about, **more}


def flag(about: str) -> Json:
    return {"type": "boolean", "description": about}


def an_id(kind: str, more: str = "") -> Json:
    return text(f"A {kind}'s id, or its first characters.{more}")


GPU = {"gpu": texts('Any of these models, such as ["4090", "H100"]. Leave it out for any card.')}
REQUEST = {
    **GPU,
    "count": whole("At least this many cards, in one machine. Default: 1."),
    "max_price": text('The most USD an hour for the whole lease, such as "0.50". Without it, any price.'),
    "vram": text('At least this much memory on each card, with a unit: "24GB".'),
    "vcpu": whole("At least this many processors."),
    "ram": text('At least this much main memory: "64GB".'),
    "disk": text('At least this much storage: "500GB".'),
    "cuda": text('At least this version: "12.4".'),
    "interconnect": text("The link between the cards.", enum=list(INTERCONNECTS)),
    "access": text("passthrough is a whole card.", enum=list(ACCESS_MODES)),
    "min_reliability": {
        "type": "number",
        "minimum": 0,
        "maximum": 1,
        "description": "The seller finished at least this share of its leases.",
    },
    "affinities": texts('Rules on labels, such as ["country=de", "compute.gflops>1000"].'),
}
FOR_JOBS = {"jobs": flag("Only sellers that run containers for you.")}
WORK = {
    "image": text('A public container image, such as "python:3.12".'),
    "command": texts('Its arguments, such as ["python", "-c", "print(1)"]. No shell reads them.'),
    "env": {
        "type": "object",
        "additionalProperties": {"type": "string"},
        "description": "Variables. The seller can read them, so pass no secrets.",
    },
    "workdir": text("The absolute path where it starts. Default: /in with inputs, and else the image's own."),
    "entrypoint": text("One program, in place of the image's own. `command` is then its arguments."),
    "user": text('In place of the image\'s own, such as "root" or "1000:1000".'),
    "egress": flag("Let it reach the web through a proxy. By default it has no network."),
}
LIMIT = {"limit": whole("At most this many. Default: 10.", maximum=MOST_ROWS)}


def waiting(until: str) -> Json:
    return {
        "wait_s": whole(f"With an id, wait up to this many seconds until {until}.", 0, maximum=LONGEST_WAIT_S)
    }


def duration(about: str, grant: Grant) -> Json:
    usual, most = map(format_duration, (grant.usual_term_ms, grant.max_term_ms))
    return text(f'{about}, with a unit: "90s", "10m". Default: {usual}. At most {most}.')


def limits(grant: Grant) -> Json:
    return {
        "term": duration("It is ended after this much rented time", grant),
        "budget": text('It is ended once it has cost this many USD, such as "1.50".'),
        "key": text(
            "Any word of your own. A call that is repeated with the same one is carried out only once."
        ),
    }


def inputs(grant: Grant) -> Json:
    about = f"A file or folder within {grant.folder}, which the job finds in /in. The seller can read it."
    filters = {
        "exclude": texts('Leave secrets and bulk out of the inputs, as in .gitignore: [".env", ".venv/"].'),
        "gitignore": flag("Leave .git, and what git ignores, out of the inputs."),
    }
    return {"inputs": text(about), **filters} if grant.folder else {}
