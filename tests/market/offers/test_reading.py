from decimal import Decimal

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from gpumarket.market.offers.compact import load_compact
from gpumarket.market.offers.offer import parse_offer
from gpumarket.records.errors import BadInput
from gpumarket.records.jsontext import dump_json, load_json
from sim.market import offer

ATOMS = st.sampled_from(
    [
        *"0 -0 0.50 -0.0 1e2 1E+2 1E+999999 0.0000001 NaN null true 01 1.".split(),
        *(str(2**64), "9" * 29, "9" * 65, "0." + "1" * 70),
        *r'"a" "é" "\u00e9" "\ud800" "\n" "[{"'.split(),
        '"\ud800"',
    ]
)
TEXTS = st.recursive(
    ATOMS,
    lambda inner: (
        st.lists(inner, max_size=3).map(lambda items: f"[{','.join(items)}]")
        | st.lists(st.tuples(st.sampled_from(['"a":', '"b":', r'"\u0061":']), inner), max_size=3).map(
            lambda pairs: "{" + ",".join(map("".join, pairs)) + "}"
        )
    ),
    max_leaves=4,
)


def outcome(load, text):
    try:
        return repr(load(text, 3))
    except BadInput as error:
        return str(error)


@given(TEXTS)
@example('{"a":1,"a":1}')
@example("[[[[1]]]]")
@example("1E+999999")
@example("9" * 65)
@example("")
def test_the_quick_reader_gives_the_same_value_or_complaint_as_the_plain_one(text):
    assert outcome(load_compact, text) == outcome(load_json, text)


def parsed(price, gpu=None, **more):
    written = {**offer("RTX 4090", price, 2, vram_mb=24576), "labels": {"os": "linux"}, **more}
    return parse_offer(dump_json({**written, "gpu": written["gpu"] | (gpu or {})}))


def test_offers_at_different_prices_share_their_card_labels_and_terms():
    one, other = parsed("0.31"), parsed("0.32")
    assert one.gpu is other.gpu and one.labels is other.labels and one.terms is other.terms
    assert (one.pricing.floor(2), other.pricing.floor(2)) == (620_000, 640_000)


def test_a_shared_part_never_stands_for_one_that_differs():
    usual = parsed("1", gpumarket={"autoPrice": True})
    assert parsed("1", {"driver": "550"}).labels == {**usual.labels, "gpu.driver": ("550",)}
    assert parsed("1", compute={"arch": "x86_64"}).labels["arch"] == ("amd64",)
    assert parsed("1", location={"countries": ["DE"]}).labels["country"] == ("de",)
    with pytest.raises(BadInput, match="vram_mb"):
        parsed("1", {"vram_mb": Decimal("24576.0")})
    with pytest.raises(BadInput, match="autoPrice"):
        parsed("1", gpumarket={"autoPrice": 1})
