import copy
import json
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from gpumarket.market.offers.offer import parse_offer
from gpumarket.records.errors import BadInput

ROOT = Path(__file__).parents[2]
SCHEMA = json.loads((ROOT / "protocol/offer.schema.json").read_text())
FULL = {
    **json.loads((ROOT / "examples/rtx4090.json").read_text()),
    "gpu": {
        "model": "A10", "count": 1, "vram_mb": 24576, "interconnect": "pcie", "access": "vgpu", "fraction": 0.5,
        "driver": "550", "range": {"key": "count", "min": 1, "max": 4, "step": 1, "price": {"amount": 1, "per": 1}},
    },
    "stock": "in_stock",
    "storage": [{"size_gb": 100}],
    "labels": {"os": "linux"},
    "gpumarket": {"voucherEveryMs": 500, "creditWindowMs": 60000},
}  # fmt: skip
del FULL["name"]


def paths(value, path=()):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield (*path, key)
        yield from paths(value[key], (*path, key))


def is_read(written):
    try:
        return bool(parse_offer(json.dumps(written)))
    except BadInput:
        return False


@pytest.mark.parametrize("value", [None, -1, 0, 1, 0.5, 10**10, "x", [], {}], ids=repr)
def test_the_schema_and_the_reader_agree_on_any_one_change(value):
    Draft202012Validator.check_schema(SCHEMA)
    validator, disagreements = Draft202012Validator(SCHEMA), []
    assert validator.is_valid(FULL) and is_read(FULL)
    for *parents, last in paths(FULL):
        inner = changed = copy.deepcopy(FULL)
        for key in parents:
            inner = inner[key]
        inner[last] = value
        if validator.is_valid(changed) != is_read(changed):
            disagreements.append((*parents, last))
    assert disagreements == []
