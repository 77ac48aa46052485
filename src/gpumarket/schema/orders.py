"""What a buyer may order. A field here is a key of the API, a keyword of the client, an option and an MCP argument."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated

from gpumarket.records import bounds
from gpumarket.records.units import DAY_MS
from gpumarket.schema.fields import Amount, Body, Checked, Field, Share, Text, Word, text, whole

_Name = Annotated[str, text(128)]
Folder = Annotated[str, text(4096, "^(/|staged:[A-Za-z0-9_-]{1,64}$)")]
FOLDER_IN_WORDS = "an absolute path, or staged:NAME with a NAME of up to 64 letters, digits, - or _"
_USER = "[A-Za-z0-9_][A-Za-z0-9_.-]{0,31}"
VARIABLE = "^[A-Za-z_][A-Za-z0-9_]{0,127}$"
_Variables = Annotated[
    Mapping[
        Annotated[str, Checked(lambda name: type(name) is str and bool(re.fullmatch(VARIABLE, name)))], Word
    ],
    Field(json_schema_extra={"propertyNames": {"pattern": VARIABLE}}),
]
IMAGE = Field("A container image, such as python:3.12.", "IMAGE")
_PRIORITY = whole("Among your bids, the highest is served first. Default: 0.", -(10**6), 10**6)
_KEEP = Field("Replace a lease that is lost or taken back.")
_EXPIRES = whole("It rents no more after this time.", 1, bounds.MAX_TERM_MS, "DURATION", "--expires")


def _one_of(choices: tuple[str, ...]) -> Checked:
    return Checked(choices.__contains__, type="string", enum=list(choices))


_Interconnect = Annotated[str, _one_of(bounds.INTERCONNECTS)]
_Access = Annotated[str, _one_of(bounds.ACCESS_MODES)]


class MachineJson(Body, total=False):
    gpu: Annotated[
        Annotated[list[_Name], Field(max_length=32)] | _Name | None,
        Field(
            "Any of these cards, such as 4090 or H100.",
            "MODEL",
            wanted="a card's name, or a list of up to 32",
        ),
    ]
    count: Annotated[int | None, whole("At least this many cards, in one machine.", 1, bounds.MAX_CARDS)]
    vram_mb: Annotated[int | None, whole("At least this much memory on each card.", metavar="SIZE")]
    interconnect: Annotated[
        _Interconnect | None, Field("The link between the cards, such as nvlink.", "KIND")
    ]
    access: Annotated[_Access | None, Field("passthrough (a whole card), mig, vgpu or shared.", "MODE")]
    vcpu: Annotated[int | None, whole("At least this many processors.")]
    ram_mb: Annotated[int | None, whole("At least this much main memory.", metavar="SIZE")]
    disk_gb: Annotated[int | None, whole("At least this much disk.", metavar="SIZE")]
    cuda: Annotated[Text | None, Field("At least this version of CUDA, such as 12.4.", "VERSION")]
    max_price: Annotated[Amount, Field("The most USD an hour for the whole lease.", "USD")]
    in_stock: Annotated[bool | None, Field("Leave out offers whose stock is unknown.")]
    min_reliability: Annotated[
        Share, Field("The seller finished at least this share of its leases.", "SHARE")
    ]
    seller: Annotated[
        Annotated[list[_Name], Field(min_length=1, max_length=32)] | _Name | None,
        Field(
            "Only these sellers, each by its key, the start of that, or a member's name.",
            "KEY",
            wanted="a seller's key, or a list of 1 to 32",
        ),
    ]
    detected: Annotated[bool | None, Field("Only cards that the seller says its node detected.")]
    verified: Annotated[
        bool | None, Field("Pay only once the cards have passed a proof of their speed and memory.")
    ]
    by_price: Annotated[
        bool | None, Field("Choose by price alone, and not by a job's expected cost to finish.")
    ]
    jobs: Annotated[bool | None, Field("Only sellers that run jobs for you.")]
    affinities: Annotated[
        list[Annotated[str, text(400)]] | None,
        Field("Rules on labels, such as country=de or compute.gflops>1000.", max_length=32),
    ]


class _NeedsJson(Body, total=False):
    egress: Annotated[bool | None, Field("Let a job reach the web, through the seller's proxy.")]
    overrides: Annotated[bool | None, Field("Only sellers that follow a job's workdir, entrypoint and user.")]
    trees: Annotated[
        bool | None, Field("Only sellers that take data, volumes, secrets, a setup and a sent image.")
    ]


class RequestJson(MachineJson, _NeedsJson, total=False):
    image: Annotated[Text | None, IMAGE]
    term_ms: Annotated[int, whole("Only sellers that stay open so long.")]


class SearchJson(RequestJson, total=False):
    limit: Annotated[int, whole("Show only the cheapest N.")]
    sort: Annotated[
        Annotated[str, _one_of(("price", "cost"))] | None,
        Field("price, or cost: what an hour's work is expected to cost there."),
    ]
    spread: Annotated[
        bool | None, Field("Share those N rows among sellers, and keep some for sellers with a history.")
    ]


class LimitsJson(Body, total=False):
    term_ms: Annotated[
        int, whole("End after this much rented time.", 1, bounds.MAX_TERM_MS, "DURATION", "--for")
    ]
    budget: Annotated[Amount, Field("End when this many USD are spent.", "USD")]


class RentJson(MachineJson, _NeedsJson, LimitsJson, total=False):
    image: Annotated[Text | None, IMAGE]


class ContainerJson(Body, total=False):
    """How a job's container is run. A seller is sent these, and holds them to the same rules."""

    command: Annotated[
        Sequence[Word] | None,
        Field("Its arguments, in place of the image's own. No shell reads them.", max_length=4096),
    ]
    env: Annotated[
        _Variables | None,
        Field(
            "Variables, which the seller can read.",
            "K=V",
            wanted="variables' names, each with text that has no NUL",
        ),
    ]
    workdir: Annotated[
        Annotated[str, Field(max_length=4096, pattern=r"^(/[^\x00\n]*)?$")] | None,
        Field(
            "Where it starts. Default: /in with inputs, and else the image's own.",
            "DIR",
            wanted="an absolute path",
        ),
    ]
    entrypoint: Annotated[
        Annotated[str, Field(max_length=4096, pattern=r"^[^\x00\n]*$")] | None,
        Field("One program, in place of the image's own. Empty for none.", "PROGRAM", wanted="one program"),
    ]
    user: Annotated[
        Annotated[str, Field(min_length=1, max_length=256, pattern=f"^{_USER}(:{_USER})?$")] | None,
        Field(
            "In place of the image's own, such as root or 1000:1000.",
            "USER[:GROUP]",
            wanted="USER or USER:GROUP",
        ),
    ]
    setup: Annotated[
        Annotated[str, Field(min_length=1, max_length=16_384, pattern=r"^[^\x00]*$")] | None,
        Field(
            "A shell command, such as pip install, whose result the seller keeps for your next jobs.",
            "COMMAND",
        ),
    ]
    no_cache: Annotated[bool | None, Field("Ask the seller to keep nothing of this job afterwards.")]


class SentJson(ContainerJson, total=False):
    """Adds the files and secrets that the node sends to a seller."""

    inputs: Annotated[
        Folder | None, Field("A folder or file, which the job finds in /in.", "DIR", "--in", FOLDER_IN_WORDS)
    ]
    exclude: Annotated[
        list[Annotated[str, text(1024)]] | None,
        Field("Leave this out of the inputs, as a line of .gitignore does.", "PATTERN", max_length=256),
    ]
    gitignore: Annotated[bool | None, Field("Leave .git, and what git ignores, out of the inputs.")]
    data: Annotated[
        list[Annotated[str, text(8192, "^(/|staged:)")]] | None,
        Field(
            "A folder that the job can read at /PATH.",
            "DIR:/PATH",
            wanted="a list of DIR:/PATH, each with an absolute DIR",
            max_length=16,
        ),
    ]
    volumes: Annotated[
        list[Annotated[str, text(4096)]] | None,
        Field(
            "A folder that lasts from job to job. With :ro after it, read-only.",
            "NAME:/PATH",
            "--volume",
            max_length=16,
        ),
    ]
    secrets: Annotated[
        _Variables | None, Field("Variables that neither node stores or shows.", "K[=V]", "--secret")
    ]
    send_image: Annotated[bool | None, Field("Send the image from the node's own podman or Docker.")]


class WorkJson(SentJson, total=False):
    """Every field that an order may have only with an image."""

    outputs: Annotated[
        Folder | None, Field("The job's /out comes back here.", "DIR", "--out", FOLDER_IN_WORDS)
    ]
    idle_ms: Annotated[
        int | None,
        whole("End it when nothing has happened in it for this long.", 1000, bounds.MAX_TERM_MS, "DURATION"),
    ]
    prepay_ms: Annotated[
        int | None,
        whole("Pay this far ahead, so that the node may go offline.", 1, bounds.MAX_TERM_MS, "DURATION"),
    ]


class RunJson(MachineJson, _NeedsJson, LimitsJson, WorkJson, total=False):
    image: Annotated[Text, IMAGE]
    resume: Annotated[
        Text | None,
        Field("Go on from this ended job's checkpoint, with its options unless you give others.", "JOB"),
    ]
    wait_ms: Annotated[
        int | None,
        whole("If no card is free, queue for one for up to this long.", 1, bounds.MAX_TERM_MS, "DURATION"),
    ]
    retry: Annotated[bool | None, Field("If the seller drops the job, go on elsewhere from its /checkpoint.")]
    lease: Annotated[
        Text | None, Field("Run on this lease, which you hold. It takes no request or limit.", "LEASE")
    ]


class GroupJson(Body, total=False):
    nodes: Annotated[int | None, whole("Rent this many machines, all or none.", 1, bounds.MAX_NODES)]
    same: Annotated[
        list[_Name] | None, Field("Labels on which they must agree, such as country.", "LABEL", max_length=4)
    ]
    ports: Annotated[
        list[Annotated[int, whole("", 1, bounds.FIRST_LINK_PORT - 1)]] | None,
        Field(
            "The ports at which their jobs reach each other.", "PORT", "--port", max_length=bounds.MAX_PORTS
        ),
    ]
    network: Annotated[
        bool | None,
        Field(
            "Insist on a private network between their jobs, or do without. Default: if all can give it.",
            flag="--network/--no-network",
        ),
    ]
    max_latency_ms: Annotated[
        int | None, whole("The longest round trip between any two of them.", 1, 10_000, "DURATION")
    ]
    min_bandwidth_bps: Annotated[
        int | None,
        whole("The least bandwidth between any two of them, each way.", 1000, bounds.MAX_LINK_BPS, "RATE"),
    ]
    direct: Annotated[bool | None, Field("No link between them may go through a relay.")]
    replace_ms: Annotated[
        int | None,
        whole(
            "When a rank is lost, keep the others running. Replace it within this time, or end the group.",
            1000,
            DAY_MS,
            "DURATION",
        ),
    ]


class BidOrderJson(RentJson, WorkJson, GroupJson, total=False):
    """`budget` and `term_ms` are for all of its leases together. With an `image` it carries a job."""

    priority: Annotated[int | None, _PRIORITY]
    keep: Annotated[bool | None, _KEEP]
    expires_in_ms: Annotated[int, _EXPIRES]
    wait_ms: Annotated[
        int | None,
        whole(
            "After a lease is lost, wait this long for the next, or an hour if that is more.",
            1,
            bounds.MAX_TERM_MS,
        ),
    ]
    now: Annotated[
        bool | None, Field("Fill it from the book as that stands, or fail. The answer waits for that.")
    ]


class BidChangeJson(Body, total=False):
    """Null removes a limit."""

    max_price: Annotated[Amount | None, Field("For its next lease.")]
    budget: Annotated[Amount | None, Field("For all of its leases together.")]
    priority: Annotated[int | None, _PRIORITY]
    keep: Annotated[bool | None, _KEEP]
    expires_in_ms: Annotated[int | None, _EXPIRES]
