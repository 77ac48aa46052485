import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpumarket.records import jsontext
from gpumarket.records.errors import BadInput
from gpumarket.records.jsontext import check_shape, load_json

TEXTS = st.text('[]{},"\\a', max_size=8)
VALUES = st.recursive(TEXTS | st.none(), lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner))


def depth_of(value):
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(depth_of, value.values() if isinstance(value, dict) else value), default=0)


@given(VALUES)
def test_the_depth_that_is_found_without_parsing_is_the_true_one(value):
    data, depth = json.dumps([value]).encode(), depth_of([value])
    check_shape(data, depth)
    with pytest.raises(BadInput, match="nested"):
        check_shape(data, depth - 1)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[" * 10**6, "nested"),
        ('{"a":[0,' * 10**4, "nested"),
        ("[" + "[[[[]]]]," * 10**5 + "0]", "more than 250,000 values"),
        ("[" + "0," * 10**6 + "0]", "more than 250,000 values"),
        ("[" + '",",' * 10**6 + "0]", "more than 250,000 values"),
    ],
    ids=["unclosed", "deep", "many nests", "many numbers", "many strings"],
)
def test_what_is_past_a_limit_never_reaches_the_parser(text, cause, monkeypatch):
    monkeypatch.setattr(jsontext, "_DECODERS", {})
    with pytest.raises(BadInput, match=cause):
        load_json(text)


def test_brackets_and_commas_in_text_count_for_nothing_and_a_cut_file_is_named_as_that():
    assert load_json(json.dumps(["[{," * 10**5])) == ["[{," * 10**5]
    with pytest.raises(BadInput, match="not JSON"):
        load_json("[" + "[{}]," * 100)
