from contextlib import suppress
from random import Random

import pytest
from attrs import asdict, evolve
from hypothesis import given
from hypothesis import strategies as st

from gpumarket.market.ask import BadAsk, _read_any, read_ask, read_asks, verified
from gpumarket.market.refresh import MAX_SHORTENED_BYTES, expand, is_refresh_of, read_refreshes, shortened
from gpumarket.records.errors import BadInput
from gpumarket.records.packing import pack, unpack
from gpumarket.records.record import Record
from gpumarket.records.units import format_instant
from sim.damage import Damage
from sim.market import offer
from tests.support.records import NOW, SELLER, STRANGER, ask

LATER = {
    "seq": 2**40,
    "createdAt": format_instant(NOW + 54_321),
    "expiresAt": format_instant(NOW + 200_000),
    "free": {"cards": 0, "vcpu": 3, "ramMb": 70_000},
}


def signed(*signers, **changes):
    record = Record.read({**ask().record.to_json(), **changes, "sigs": []})
    for signer in signers or [SELLER]:
        record = record.signed_by(signer)
    return pack(record.to_json())


def short_form(packed):
    """With the ask itself forgotten, so that it has to be made again."""
    (refresh,) = read_refreshes(shortened(read_ask(packed)), 1)
    assert not verified.get(refresh.signature)
    return refresh


@given(
    st.fixed_dictionaries(
        {},
        optional={
            "name": st.sampled_from(["Alice", "Zoë", " padded ", "", "\x1b", None, 7]),
            "addrs": st.none() | st.lists(st.text(min_size=1, max_size=9), max_size=2),
            "hubs": st.none() | st.just([STRANGER.key]),
            "openswarm": st.just("0.2"),
            "offer": st.sampled_from(['{"id":"later"}', '{"id":"\U0001f4a3\\n","gpu":{"model":"T4"}}']),
            "unknown": st.sampled_from([None, {"a": [1.0]}]),
        },
    )
)
def test_any_ask_is_written_again_as_it_came_and_its_refresh_is_made_from_its_short_form(fields):
    first, second = signed(**fields), signed(**fields, **LATER)
    base, refresh = read_ask(first), short_form(second)
    (made,) = expand([(base, refresh)])
    assert (unpack(base.packed), unpack(made.packed)) == (unpack(first), unpack(second))
    assert (made.id, made.fingerprint) == (made.record.id, int(made.record.id[7:23], 16))
    assert is_refresh_of(made, base)


@pytest.mark.parametrize("extra", [{}, {"unknown": 1}])
@pytest.mark.parametrize(
    "change",
    [
        {"addrs": ["/memory/x"]},
        {"hubs": [STRANGER.key]},
        {"name": "Bob"},
        {"offer": ask(offer(usd="9")).offer.text},
    ],
)
def test_a_short_form_does_not_fit_an_ask_that_differs_in_anything_else(change, extra):
    base, changed = read_ask(signed(**extra)), read_ask(signed(**extra, **change, **LATER))
    assert not is_refresh_of(changed, base)
    assert expand([(base, *read_refreshes(shortened(changed), 1))]) == [None]


@pytest.mark.parametrize("field", ["seq", "created_ms", "life_ms", "cards", "vcpu", "ram_mb"])
def test_no_number_can_be_changed_under_a_good_signature(field):
    base, good = read_ask(signed()), read_ask(signed(**LATER))
    (refresh,) = read_refreshes(shortened(good), 1)
    forged = refresh._replace(**{field: getattr(refresh, field) + 1})
    assert expand([(base, forged), (base, refresh)]) == [None, good]


@pytest.mark.parametrize(
    "numbers", [{"seq": 2**53}, {"life_ms": 0}, {"life_ms": 900_001}, {"created_ms": 2**63}]
)
def test_numbers_that_no_ask_may_have_are_bad(numbers):
    with pytest.raises(BadInput):
        read_refreshes(short_form(signed(**LATER))._replace(**numbers).packed(), 1)


def test_an_ask_whose_numbers_do_not_fit_has_no_short_form():
    assert shortened(read_ask(signed(free={"cards": 2**16, "vcpu": 0, "ramMb": 0}))) is None


def test_a_large_ask_has_no_short_form_and_none_is_taken_for_it():
    base, later = (read_ask(signed(notes="x" * MAX_SHORTENED_BYTES, **more)) for more in ({}, LATER))
    assert shortened(later) is None
    assert expand([(base, short_form(signed(**LATER))._replace(signature=later.signature))]) == [None]


@given(st.text(min_size=1, max_size=256))
def test_a_plain_ask_has_the_id_of_its_record_whatever_its_text(text):
    plain = read_ask(signed(addrs=[text]))
    assert plain.verbatim is None and plain.id == plain.record.id


def test_the_quick_reader_takes_nothing_that_the_reader_of_any_ask_does_not():
    damage, good, taken = Damage(Random(0)), unpack(signed(name="Alice", addrs=["a"], hubs=["h"])), 0
    for turn in range(1500):
        packed = damage.packed(good, near=True)
        with suppress(BadInput, TypeError):
            packed = (
                pack(Record.read({**unpack(packed), "sigs": []}).signed_by(SELLER).to_json())
                if turn % 3
                else packed
            )
        (quick,), slow = read_asks([packed]), _read_any(packed)
        assert isinstance(quick, BadAsk) == isinstance(slow, BadAsk)
        if not isinstance(quick, BadAsk) and quick.verbatim is None:
            taken += 1
            assert asdict(evolve(quick, verbatim=packed), recurse=False) == asdict(slow, recurse=False)
    assert taken > 20


def test_what_was_verified_vouches_for_nothing_else():
    good = read_ask(signed())
    stolen = pack({**unpack(signed(seq=9)), "sigs": unpack(good.packed)["sigs"]})
    spoiled = unpack(signed(SELLER, STRANGER))
    spoiled["sigs"][1]["sig"] = spoiled["sigs"][0]["sig"]
    read = read_asks([good.signature, stolen, pack(spoiled), good.packed])
    assert [each.code if isinstance(each, BadAsk) else each for each in read] == [
        "shape", "signature", "signature", good,
    ]  # fmt: skip
