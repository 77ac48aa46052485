"""What the names of CDI devices stand for. One card often has several, such as its index, its UUID and "all"."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain, permutations
from pathlib import Path
from typing import Any, NamedTuple

import trio
import yaml

from gpumarket.machine.host import is_wsl
from gpumarket.records.errors import BadInput, quoted

LAZY_NODES = {"/dev/nvidia-uvm": "-u -c0", "/dev/nvidia-modeset": "-m"}

_FOLDERS = (Path("/etc/cdi"), Path("/var/run/cdi"))


class Device(NamedTuple):
    spec: Path
    version: str  # Of CDI.
    own_nodes: frozenset[str]
    # With those that its spec gives every device. From a container's path to the host's.
    nodes: dict[str, str]
    files: tuple[str, ...]  # The host's libraries and hooks.
    has_hooks: bool


def read_device(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z][\w.-]*/[A-Za-z][\w.-]*=[A-Za-z0-9][\w.:-]*", text, re.ASCII):
        raise BadInput(f"{quoted(text)} is not a CDI device. Write it like nvidia.com/gpu=0.")
    if text.endswith("=all") and not is_wsl():  # There it is the only name.
        raise BadInput(f"{quoted(text)} may be several cards. Name each one, like nvidia.com/gpu=0.")
    return text


def check_distinct(devices: Sequence[str]) -> None:
    """Slices of a card share some of its nodes, but each has others of its own."""
    nodes = known_devices()
    for name in devices:
        read_device(name)
    for one, other in permutations(devices, 2):
        if one == other:
            raise BadInput(f"the device {one} is named twice, or backs another offer already.")
        if nodes.get(one) and nodes[one] <= nodes.get(other, frozenset()):
            raise BadInput(f"{other} includes the card {one}, and no card may be sold twice.")


def names_for(guesses: Sequence[str], known: Mapping[str, frozenset[str]]) -> tuple[str, ...]:
    """A card's names, those in a spec first. A guess is a name, or a device node that only this card has."""
    by_node = [n for n, nodes in known.items() if nodes.intersection(guesses) and not n.endswith("=all")]
    names = by_node or [guess for guess in guesses if not guess.startswith("/")]
    return tuple(sorted(names, key=lambda name: name not in known))


def known_devices() -> dict[str, frozenset[str]]:
    """Each with the paths at which a container gets its device nodes."""
    return {name: device.own_nodes for name, device in read_specs().items()}


def read_specs() -> dict[str, Device]:
    found = {}
    paths = [sorted(folder.glob(f"*.{kind}")) for folder in _FOLDERS for kind in ("json", "yaml")]
    for path in chain.from_iterable(paths):
        # podman passes over a spec that it cannot read too.
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError, yaml.YAMLError):
            spec = (json.loads if path.suffix == ".json" else yaml.safe_load)(path.read_text())
            for device in spec["devices"]:
                found[f"{spec['kind']}={device['name']}"] = _device(path, spec, device["containerEdits"])
    return found


async def make_lazy_nodes(devices: Sequence[str]) -> None:
    """After a boot, some of NVIDIA's nodes are made only when a program needs them, by this setuid helper."""
    specs = read_specs()
    for node, options in LAZY_NODES.items():
        paths = [specs[name].nodes.get(node) for name in devices if name in specs]
        if any(path and not Path(path).exists() for path in paths):
            with suppress(OSError), trio.move_on_after(30):
                await trio.run_process(
                    ["nvidia-modprobe", *options.split()], check=False, capture_stderr=True
                )


def _device(path: Path, spec: Any, own: Any) -> Device:
    nodes, mounts, hooks = (
        [*(own.get(kind) or ()), *((spec.get("containerEdits") or {}).get(kind) or ())]
        for kind in ("deviceNodes", "mounts", "hooks")
    )
    return Device(
        path,
        str(spec.get("cdiVersion")),
        frozenset(node["path"] for node in own.get("deviceNodes") or ()),
        {node["path"]: node.get("hostPath") or node["path"] for node in nodes},
        (
            *(m["hostPath"] for m in mounts if m["hostPath"].startswith("/")),
            *(hook["path"] for hook in hooks),
        ),
        bool(hooks),
    )
