"""Keys of an offer that look like slips. Unknown keys are allowed, so these are only warned of."""

import difflib
import re
from collections.abc import Iterator
from functools import lru_cache

from gpumarket.records.errors import quoted

_KEYS = {
    "": "id name url kind model premises management tenancy location compute memory storage network price stock "
    "updated gpu labels gpumarket",
    "gpu": "model vendor arch count vram_mb interconnect access profile fraction driver runtime range",
    "price": "amount currency interval setup commitment per",
    "compute": "vcpu cores ram_mb arch model gpu range",
    "memory": "ram_mb range",
    "storage": "type size_gb",
    "network": "bandwidth_mbps transfer_gb ipv4 ipv6",
    "location": "regions countries",
    "range": "key min max step price",
}
_MEANT = {
    "vram": "vram_mb", "vram_gb": "vram_mb", "memory_gb": "vram_mb", "memory_mb": "vram_mb", "ram": "ram_mb",
    "ram_gb": "ram_mb", "gpus": "count", "quantity": "count", "num_gpus": "count", "gpu_count": "count",
    "country": "countries", "cpus": "vcpu",
}  # fmt: skip
_IN_MB = " It is in MiB."


def slips_in(written: object, kind: str = "", path: str = "") -> Iterator[str]:
    known = _KEYS[kind].split()
    for block in written if isinstance(written, list) and kind == "storage" else [written]:
        block = block if isinstance(block, dict) else {}
        for key, value in block.items():
            if key in known and key in _KEYS:
                yield from slips_in(value, key, f"{path}{key}.")
            elif key not in known and (meant := _meant(key[:64], kind)) and meant not in block:
                unit = _IN_MB * (meant.endswith("_mb") and not key.lower().endswith("mb"))
                meant = meant if "." in meant else path + meant
                yield f"{quoted(path + key)} is no key of an offer, and is ignored. Did you mean {quoted(meant)}?{unit}"


@lru_cache(1024)
def _meant(key: str, kind: str) -> str | None:
    known, word = _KEYS[kind].split(), re.sub("[ -]", "_", key.strip().lower())
    for each in (word, _MEANT.get(word), *difflib.get_close_matches(word, known, 1, 0.8)):
        if each in known:
            return each
    # A card's own key, one level too high.
    word = _MEANT.get(word, word)
    return f"gpu.{word}" if kind in ("", "compute") and word in ("count", "vram_mb", "interconnect") else None
