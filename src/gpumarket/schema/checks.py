"""Validation of an order: by its shape, and then by the rules that join fields. Stored orders are not checked."""

import re
from functools import cache
from typing import Any, NoReturn, TypeVar, cast

from pydantic import TypeAdapter, ValidationError

from gpumarket.lease.jobs.job import MAX_SPEC_BYTES, JobSpec
from gpumarket.lease.jobs.mounts import MAX_MOUNTS, Mount, check_mounts, sources_of
from gpumarket.lease.jobs.tasks import PLACEHOLDER, takes_the_item
from gpumarket.market.offers.images import Image
from gpumarket.market.offers.labels import LABEL_KEY
from gpumarket.market.offers.names import parse_name
from gpumarket.market.search.affinity import Affinity
from gpumarket.market.search.request import cuda_rule, models_of
from gpumarket.records.bounds import FILTERS, OVERRIDES
from gpumarket.records.errors import BadInput, quoted, suggestion, within
from gpumarket.records.fields import MAX_INTEGER, Fields
from gpumarket.records.money import maybe_usd, usd_of
from gpumarket.records.packing import pack
from gpumarket.schema.fields import Json, fields_of
from gpumarket.schema.orders import VARIABLE, ContainerJson, RunJson, WorkJson

T = TypeVar("T")

_MAX_ITEMS = MAX_SPEC_BYTES // 4  # More variables than these cannot fit in a job.
_MAX_SECRETS = 32
_EMPTY_WITHOUT_AN_IMAGE = ("command", "env", "prepay_ms")  # In a bid, these may then be 0, "" or the like.
_OF_A_GROUP = ("same", "ports", "max_latency_ms", "min_bandwidth_bps", "direct", "replace_ms")
ON_A_HELD_LEASE = {"lease", "image", "resume", "egress", *WorkJson.__annotations__} - {"prepay_ms"}


def check(shape: type[T], value: object) -> T:
    """The same value. A complaint names the field and what it must be."""
    with within("the body"):
        fields = Fields(value)
    fields.only(known := shape.__annotations__)
    # A TypedDict has no subclass test, so each kind of body is known by a field that only it has.
    is_bid, is_run, is_pool, is_token = (name in known for name in ("now", "retry", "ready", "scopes"))
    for name, each in fields.raw.items():
        # First, or pydantic would make an error for each item.
        if isinstance(each, list | dict) and len(each) > _MAX_ITEMS:
            raise BadInput(f"{name} has {len(each)} items, which is too many.")
    _check_secrets(fields.raw.get("secrets"))
    if is_run and "image" not in fields and "resume" not in fields:
        fields.refuse("image", "a container image, such as python:3.12")
    unread = _EMPTY_WITHOUT_AN_IMAGE if is_bid and "image" not in fields else ()
    try:
        _adapter(cast(Any, shape)).validate_python(
            {name: each for name, each in fields.raw.items() if each or name not in unread}
        )
    except ValidationError as error:
        _refuse(shape, fields, error.errors()[0])
    order: Json = {name: each for name, each in fields.raw.items() if each is not None}
    if fields.raw.get("scopes", ()) is None:
        raise BadInput("scopes is null. Give at least one, or leave it out.")
    _check_request(order)
    if "budget" in order and not is_token and not usd_of(order["budget"]):
        fields.refuse("budget", "above 0")
    if "image" in known and "command" in known:
        _check_job(order)
    _check_group(order)
    if is_pool:
        _check_pool(order)
    return value  # type: ignore[return-value]


def read_spec(message: Fields) -> JobSpec:
    """From a buyer's `submit`, which a later release may have added to."""
    check(
        RunJson, {name: message.raw.get(name) for name in ("image", "egress", *ContainerJson.__annotations__)}
    )
    mounts = [Fields(each, "mounts") for each in message.items("mounts", MAX_MOUNTS)]
    check_mounts([Mount(each.text("path", 4096), each.flag("writable")) for each in mounts])
    _check_secrets(dict.fromkeys(message.texts("secrets", _MAX_SECRETS), ""))
    for name in ("setup_files", "sent_image"):
        if name in message and not re.fullmatch("[0-9a-f]{64}", message.text(name)):
            message.refuse(name, "a digest")
    return JobSpec.of(message.raw)


def read_secrets(message: Fields, spec: JobSpec) -> dict[str, str]:
    """From a buyer's `go`."""
    _check_secrets(values := message.block("secrets").raw)
    if values.keys() != {*spec.secrets}:
        raise BadInput("secrets must have a value for each name in the job, and no other.")
    return {name: str(value) for name, value in values.items()}


def _check_secrets(secrets: object) -> None:
    """No complaint may quote a value, nor a name, which may be a value in the wrong place."""
    if secrets is None:
        return
    if not isinstance(secrets, dict) or len(secrets) > _MAX_SECRETS:
        raise BadInput(f"secrets must be an object of at most {_MAX_SECRETS} names, each with its value.")
    if not all(isinstance(name, str) and re.fullmatch(VARIABLE, name) for name in secrets):
        raise BadInput("secrets has a name that no variable can have. Use letters, digits and _.")
    for name, value in secrets.items():
        if not isinstance(value, str) or re.search("[\0\ud800-\udfff]", value):
            raise BadInput(f"secrets: the value of {name} must be text, with no NUL.")
    if len(pack(secrets)) > MAX_SPEC_BYTES:
        raise BadInput(f"secrets may have {MAX_SPEC_BYTES} bytes together.")


def read_command(message: Fields) -> tuple[str, ...]:
    return tuple(check(ContainerJson, {"command": message.raw.get("command")}).get("command") or ())


def positive_usd(amount: object) -> int:
    """A body's `usd`, in micro-dollars."""
    if not (micro_usd := maybe_usd(amount)):
        raise BadInput("usd must be above 0.")
    return micro_usd


def json_schema(shape: Any) -> Json:
    return _adapter(shape).json_schema()


@cache
def _adapter(shape: Any) -> TypeAdapter[Any]:
    return TypeAdapter(shape)


def _refuse(shape: Any, fields: Fields, error: Any) -> NoReturn:
    name, cause = error["loc"][0], error.get("ctx", {}).get("error")
    if name in fields.raw and name not in fields and name not in shape.__required_keys__:
        raise BadInput(f"{name} is null. Give it a value, or leave it out if you mean no limit.")
    if isinstance(cause, BadInput):
        raise BadInput(f"{name}: {cause}")
    schema = json_schema(shape)["properties"][name]
    wanted = fields_of(shape)[name][1].wanted or _in_words(schema)
    if error["input"] is fields.raw.get(name) or name not in fields:
        fields.refuse(name, wanted)
    if (
        isinstance(inner := schema.get("anyOf", [schema])[0].get("additionalProperties"), dict)
        and name != "env"
    ):
        Fields(fields.raw[name], name).refuse(error["loc"][1], _in_words(inner))
    choices = schema.get("anyOf", [schema])[0].get("items", {}).get("enum", ())
    meant = suggestion(str(error["input"]), choices)
    raise BadInput(f"{name} has {quoted(error['input'])}, but must be {wanted}.{meant}")


def _in_words(schema: Json) -> str:
    schema = schema.get("anyOf", [schema])[0]
    least, most = schema.get("minimum", 0), schema.get("maximum", MAX_INTEGER)
    span = f"of at least {least}" if most == MAX_INTEGER else f"from {least} to {most}"
    match schema["type"]:
        case "array":
            return f"a list of at most {schema['maxItems']} items, each {_in_words(schema['items'])}"
        case "string" if "enum" in schema:
            return "one of " + ", ".join(schema["enum"])
        case "string":
            return (
                f"text of 1 to {schema['maxLength']} characters"
                if "maxLength" in schema
                else "text, with no NUL"
            )
        case "integer" | "number":
            return f"a {'whole ' * (schema['type'] == 'integer')}number {span}"
    return "true or false" if schema["type"] == "boolean" else "an object"


def _check_request(order: Json) -> None:
    for model in models_of(order):
        if parse_name(model) == parse_name(""):
            raise BadInput(f"gpu: {quoted(model)} names no card. Write it like 4090 or H100.")
    for rule in order.get("affinities", ()):
        Affinity.parse(rule)
    if "image" in order:
        Fields(order).parsed("image", Image.parse)
    try:
        Affinity.parse(cuda_rule(order.get("cuda", "0")))
    except BadInput:
        raise BadInput(f"cuda: {quoted(order['cuda'])} is not a version. Write it like 12.4.") from None


def _check_job(order: Json) -> None:
    given = [name for name, value in order.items() if value or name in OVERRIDES]
    _check_mounts(order)
    if both := sorted({*(order.get("env") or ())} & {*order.get("secrets", ())}):
        raise BadInput(f"secrets: {both[0]} is in env too. Give it once.")
    if "image" not in order and "resume" in order:
        return  # The rest is checked once it is merged with that job's order.
    if "image" not in order:
        _refuse_any(
            [name for name in given if name in (*WorkJson.__annotations__, "ports", "replace_ms")],
            "is for a job, so it needs an image",
        )
        return
    if "lease" in order and (more := [name for name in given if name not in ON_A_HELD_LEASE]):
        raise BadInput(
            f"a lease that is held already has its cards and its limits, so {more[0]} cannot go with it."
        )
    if "inputs" not in order and "resume" not in order:
        _refuse_any(
            [name for name in given if name in FILTERS],
            "leaves files out of the inputs, so it needs inputs (--in)",
        )
    _refuse_any(
        [name for name in ("inputs", "outputs", "each") if "\0" in order.get(name, "")], "may hold no NUL"
    )
    if len(pack(JobSpec.of(order).to_json())) > MAX_SPEC_BYTES:
        raise BadInput(f"the command and the environment may have {MAX_SPEC_BYTES} bytes together.")


def _check_mounts(order: Json) -> None:
    for name in ("data", "volumes"):
        with within(name):
            check_mounts([source.mount for source in sources_of({name: order.get(name)})])
    sources = sources_of(order)
    with within("volumes"):
        check_mounts([source.mount for source in sources])
        if len(sources) > MAX_MOUNTS:
            raise BadInput(f"a job may have {MAX_MOUNTS} volumes and data folders together.")
        if len({*(names := [source.volume for source in sources if source.volume])}) < len(names):
            raise BadInput("a job can have each volume once.")
        if order.get("nodes", 1) > 1 and any(source.mount.is_writable for source in sources):
            raise BadInput("a volume has one writer, so a group can only read it. Put :ro after its path.")


def _check_group(order: Json) -> None:
    for key in order.get("same", ()):
        if not LABEL_KEY.fullmatch(key.strip().lower()):
            raise BadInput(f"same: {quoted(key)} is not a label's name, such as country.")
    if order.get("nodes", 1) > 1:
        _refuse_any(
            [name for name in ("idle_ms",) if name in order], "is for one machine, and not for a group"
        )
    else:
        _refuse_any(
            [name for name in _OF_A_GROUP if order.get(name)],
            "is for a group, so it needs nodes of 2 or more",
        )
        if "network" in order:
            raise BadInput(
                "network is about the network between a group's ranks, so it needs nodes of 2 or more. "
                "A job reaches the web only with egress."
            )
    if order.get("network") and "image" not in order:
        raise BadInput(
            "network joins the containers of a job, so it needs an image. Use run or bid, with --image."
        )
    if "replace_ms" in order and order.get("network") is False:
        raise BadInput(
            "replace_ms needs the group's network, on which a new rank takes the lost one's place."
        )
    if "replace_ms" in order and order.get("keep") is False:
        raise BadInput("replace_ms replaces a lost rank, so keep cannot be false.")


def _check_pool(order: Json) -> None:
    if any(source.mount.is_writable for source in sources_of(order)):
        raise BadInput(
            "volumes: a volume has one writer, so a pool's workers can only read it. Put :ro after its path."
        )
    if order.get("max_replicas", MAX_INTEGER) < order.get("replicas", 0):
        raise BadInput(
            f"max_replicas is {order['max_replicas']}, which is fewer than the {order['replicas']} replicas."
        )
    if "name" in order:
        return
    if ("each" in order) == ("items" in order):
        raise BadInput(
            "each is needed: a file with a line for each task, or a folder with a file for each."
            if "each" not in order
            else "items cannot go with each."
        )
    if "port" in order:
        return
    _refuse_any(
        [name for name in ("path", "ready", "ready_within_ms") if name in order],
        "is for a server, so it needs its port",
    )
    command = order.get("command", ())
    if any(PLACEHOLDER in word for word in command) and not any(map(takes_the_item, command)):
        raise BadInput(
            "the command has {} only inside a script, where an item would be read as code. "
            """Pass it as an argument: sh -c '... "$1" ...' sh {}"""
        )


def _refuse_any(names: list[str], cause: str) -> None:
    if names:
        raise BadInput(f"{names[0]} {cause}.")
