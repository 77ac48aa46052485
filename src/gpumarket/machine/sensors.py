"""What the drivers of NVIDIA and AMD have in common, for the probe."""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gpumarket.ports.rig import Card, Reading


class Use(NamedTuple):
    """A process on a card."""

    pid: int
    load_percent: int | None = None
    encoder_percent: int | None = None
    memory_mb: int | None = None


class Sensor(NamedTuple):
    card: Card
    read: Callable[[], tuple[Reading, list[Use] | None]]


class Unusable(Exception):
    """A driver or a card that is there, but cannot be sold. The message says why."""


# Each gives the sensors of one physical card. It may hang, or raise `Unusable`.
Finder = Callable[[], list[Sensor]]


def name_by_pci_id(vendor: int, device: int, root: Path = Path("/")) -> str | None:
    """From the system's list, where that names one product."""
    for place in ("usr/share/hwdata/pci.ids", "usr/share/misc/pci.ids"):
        with suppress(OSError), (root / place).open(errors="replace") as lines:
            is_vendors = False
            for line in lines:
                is_vendors = line.startswith(f"{vendor:04x} ") or (is_vendors and line[0] in "\t#")
                if is_vendors and line.startswith(f"\t{device:04x} "):
                    product = re.search(r"\[([^]/]+)]", line)
                    return product[1] if product else None
    return None
