"""An offer's labels: those that its seller typed, under those that follow from the offer itself."""

import re
from collections.abc import Mapping
from decimal import Decimal
from functools import lru_cache

from gpumarket.market.offers.gpu import Gpu
from gpumarket.records.errors import BadInput, quoted
from gpumarket.records.fields import Fields

# Keys and values are in lower case. Only `country` can have several values.
Labels = Mapping[str, tuple[str, ...]]

MAX_LABELS = 64
LABEL_KEY = re.compile(r"[a-z0-9][a-z0-9._/-]{0,127}")
STANDARD_KEYS = (
    *("os", "arch", "cpu", "cpu.microarch", "gpu", "gpu.driver", "gpu.runtime", "country", "compute.gflops"),
    *(f"network.{way}.bw.mbps" for way in ("download", "upload", "p2p")),
    *(f"network.{way}.latency.us" for way in ("p2p", "all-to-all")),
    *(f"storage.scratch.{way}.{unit}" for way in ("read", "write") for unit in ("bw.mibps", "iops")),
)

_ARCH = {"x86_64": "amd64", "x86-64": "amd64", "x64": "amd64", "aarch64": "arm64"}
_one_key = lru_cache(1024)(str)


@lru_cache(4096)
def plain_value(key: str, value: str) -> str:
    """One spelling for the values that mean the same."""
    value = value.strip().lower()
    if key == "arch":
        return _ARCH.get(value, value)
    return slug(value) if key in ("gpu", "cpu") else value


def slug(text: str) -> str:
    return "-".join(re.findall(r"[^\W_]+", re.sub(r"\((r|tm)\)", "", text.lower())))


def derived_labels(offer: Fields, gpu: Gpu) -> dict[str, tuple[str, ...]]:
    compute = offer.block("compute")
    arch, cpu = compute.maybe("arch", compute.text), compute.maybe("model", compute.text)
    labels = dict(_plain_labels(gpu.model, gpu.driver, gpu.runtime, arch, cpu))
    if "location" in offer and (countries := offer.block("location").texts("countries", 256)):
        labels["country"] = tuple(plain_value("country", each) for each in countries)
    return labels


@lru_cache(1024)
def _plain_labels(*values: str | None) -> Labels:
    keys = ("gpu", "gpu.driver", "gpu.runtime", "arch", "cpu")
    return {key: (plain_value(key, value),) for key, value in zip(keys, values, strict=True) if value}


@lru_cache(4096)  # So that offers share the key and the value.
def _label(key: str, text: str) -> tuple[str, tuple[str]]:
    return _one_key(key), (plain_value(key, text),)


def typed_labels(block: Fields) -> dict[str, tuple[str, ...]]:
    if len(block.raw) > MAX_LABELS:
        raise BadInput(f"labels has {len(block.raw)} entries, but the limit is {MAX_LABELS}.")
    labels: dict[str, tuple[str, ...]] = {}
    for typed_key, value in block.raw.items():
        key = typed_key.strip().lower()
        if not LABEL_KEY.fullmatch(key):
            raise BadInput(
                f"the label {quoted(typed_key)} may have only letters, digits and . _ / - in its key."
            )
        if value is None or value == "":
            continue
        text = str(value) if isinstance(value, int | Decimal) else block.text(typed_key)
        key, values = _label(key, text)
        labels[key] = values
    return labels
