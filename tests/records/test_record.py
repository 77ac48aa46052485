import json

import pytest
import rfc8785
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from hypothesis import given
from hypothesis import strategies as st

from gpumarket.records.canonical import canonical_bytes
from gpumarket.records.errors import BadInput
from gpumarket.records.jsontext import dump_json, load_json
from gpumarket.records.packing import join_list, pack, split_list, unpack
from gpumarket.records.record import Record
from tests.support.records import BUYER, NOW, SELLER

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**53) + 1, 2**53 - 1) | st.text(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(), inner, max_size=4),
    max_leaves=12,
)


def note(**fields):
    return Record.write("test.note", NOW, fields, SELLER)


@given(VALUES)
def test_canonical_bytes_are_those_of_rfc_8785(value):
    assert canonical_bytes(value) == rfc8785.dumps(value)


def test_keys_are_ordered_by_utf_16():
    assert canonical_bytes({"\uffff": 1, "\U00010000": 2}) == '{"\U00010000":2,"\uffff":1}'.encode()


@given(VALUES)
def test_a_record_keeps_its_id_and_signature_through_msgpack_and_json(value):
    record = note(x=value)
    for carried in (unpack(pack(record.to_json())), load_json(json.dumps(record.to_json()))):
        again = Record.read(carried)
        assert (again.id, again.signers()) == (record.id, [SELLER.key])


@given(st.data())
def test_no_changed_byte_makes_another_valid_record(data):
    record = note(usd="1.000000", n=[1, {"a": None}])
    packed = bytearray(pack(record.to_json()))
    packed[data.draw(st.integers(0, len(packed) - 1))] ^= data.draw(st.integers(1, 255))
    try:
        again = Record.read(unpack(bytes(packed)))
        again.signers()
    except BadInput:
        return
    assert again.id == record.id


@given(st.binary(max_size=64))
def test_any_bytes_are_a_value_or_bad_input(data):
    try:
        assert b"".join(split_list(data, 16)) in data
        assert isinstance(unpack(data), list)
    except BadInput as error:
        assert str(error)


@given(st.lists(VALUES, max_size=5))
def test_a_list_splits_into_the_items_that_were_joined(values):
    items = [pack(value) for value in values]
    assert split_list(join_list(items), 5) == items


def test_another_library_makes_the_same_signature():
    record = note()
    theirs = Ed25519PrivateKey.from_private_bytes(SELLER.seed).sign(record.signed_bytes)
    assert theirs == SELLER.sign(record.signed_bytes)


def test_a_second_signature_leaves_the_id_alone_and_an_unknown_algorithm_is_ignored():
    both = note().signed_by(BUYER).to_json()
    both["sigs"].append({"alg": "future"})
    assert (Record.read(both).id, Record.read(both).signers()) == (note().id, [SELLER.key, BUYER.key])


def test_a_whole_number_counts_however_it_is_encoded():
    assert Record.read({**note(n=2**40).to_json(), "n": float(2**40)}).signers() == [SELLER.key]


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"n": 1.5}, "only integers"),
        ({"n": float("nan")}, "only integers"),
        ({"n": 2**53}, "only integers"),
        ({"n": b"bytes"}, "JSON cannot carry"),
        ({"n": "\ud800"}, "not valid Unicode"),
        ({"n": json.loads("[" * 40 + "]" * 40)}, "nested"),
        ({"openswarm": "1.0"}, "0.x"),
        ({"type": "note"}, "protocol.noun"),
        ({"createdAt": "2026-12-01T00:00:00Z"}, "UTC time"),
        ({"createdAt": "2026-13-01T00:00:00.000Z"}, "not a time"),
        ({"sigs": []}, "no ed25519 signature"),
        ({"sigs": [1]}, "must be an object"),
        ({"sigs": [{"alg": "ed25519", "key": SELLER.key, "sig": "é"}]}, "not base64"),
        ({"type": "test.other"}, "does not match"),
        ({"added": True}, "does not match"),
    ],
)
def test_a_bad_record_says_what_is_wrong(change, complaint):
    with pytest.raises(BadInput, match=complaint):
        Record.read({**note().to_json(), **change}).signers()


def test_json_numbers_come_back_as_they_were_written():
    text = '{"a":0.10,"b":1.100000000000000000000001,"c":3}'
    assert dump_json(load_json(text)) == text


@pytest.mark.parametrize(
    "text",
    ["", "{", "NaN", "1e999999999", "9" * 5000, "[" * 100_000, '{"a":1,"a":2}', '"\\ud800"'],
    ids=lambda t: t[:12],
)
def test_hostile_json_is_bad_input(text):
    with pytest.raises(BadInput):
        load_json(text)
