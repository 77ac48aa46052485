"""The profiles by which NVIDIA names a slice of a card: MIG's `1g.10gb`, and a vGPU's `A10-4Q`."""

import re
from typing import NamedTuple

MIG_PROFILE = r"\b(?:([1-9])c\.)?([1-9]\d*)g\.(\d{1,4})gb\S*"
VGPU_PROFILE = r"(?:-[1-7])?-(1?\d{1,2})[qcab]$"  # With two numbers, it is backed by a MIG slice.


class Slice(NamedTuple):
    access: str
    vram_mb: int


def slice_in(text: str) -> Slice | None:
    """Of a card's name, or of a profile alone."""
    if found := re.search(MIG_PROFILE, text, re.IGNORECASE):
        # The compute instances of one GPU instance share its memory, so each is sold only its part.
        own, all_of_them, size_gb = int(found[1] or found[2]), int(found[2]), int(found[3])
        return Slice("mig", size_gb * 1024 * min(own, all_of_them) // all_of_them)
    if found := re.search(VGPU_PROFILE, text.strip(), re.IGNORECASE):
        return Slice("vgpu", int(found[1]) * 1024 or 512)
    return None
