import pytest

from gpumarket.market.interest import Interest
from gpumarket.records.errors import BadInput
from sim.market import offer
from tests.support.records import ask


@pytest.mark.parametrize(
    ("names", "text"),
    [([], "all"), (["ALL"], "all"), (["none"], "none"), (["4090, T4", "4090"], "4090,T4")],
)
def test_it_is_read_from_what_people_type_and_from_its_own_text(names, text):
    assert Interest.of(names).to_text() == text
    assert Interest.of([text]) == Interest.of(names)


@pytest.mark.parametrize(
    "names", [["none", "T4"], ["all", "none"], [""], ["T4,"], ["x" * 65], ["\x1b1"], [*"abcdefghijklmnopq"]]
)
def test_what_names_no_cards_is_refused(names):
    with pytest.raises(BadInput):
        Interest.of(names)


@pytest.mark.parametrize(
    ("followed", "is_wanted"),
    [("4090", True), ("T4,nvidia", True), ("4090 D", False), ("amd", False), ("none", False)],
)
def test_it_wants_what_a_request_for_those_cards_would_match(followed, is_wanted):
    assert Interest.of([followed]).wants(ask(offer("NVIDIA GeForce RTX 4090"))) is is_wanted


@pytest.mark.parametrize(
    ("followed", "requested", "unheard"),
    [
        ("all", [], None),
        ("4090", ["RTX 4090"], None),
        ("H100", ["h100 sxm"], None),
        ("nvidia", ["4090"], None),
        ("4090", ["4090", "T4"], "every offer of T4."),
        ("H100 PCIe", ["H100"], "every offer of H100."),
        ("4090", ["nvidia"], "every offer of nvidia."),
        ("4090", [], "the rest of the market."),
        ("none", ["T4"], "every offer of T4."),
    ],
)
def test_it_says_what_a_request_would_miss(followed, requested, unheard):
    caveat = Interest.of([followed]).caveat(requested)
    assert caveat is None if unheard is None else f"does not hear of {unheard}" in caveat
