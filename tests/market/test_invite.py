import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpumarket.market.invite import Invite
from gpumarket.records.errors import BadInput
from tests.support.records import HUB, SELLER

INVITE = Invite(
    "lab", ("/ip4/192.0.2.1/tcp/4001/p2p/x",), "https://hub.example", HUB.key, SELLER.key, "ab" * 16
)
TEXT = INVITE.to_text()


@pytest.mark.parametrize(
    "pasted",
    [TEXT, TEXT.upper(), f'gpumarket up --join "{TEXT}".', f"\ufeff{TEXT[:50]}\r\n {TEXT[50:]}\u200b\n"],
)
def test_an_invite_survives_being_pasted(pasted):
    assert TEXT.isalnum() and Invite.from_text(pasted) == INVITE


@given(st.integers(11, len(TEXT) - 2), st.sampled_from(["", "a", "7", "0"]))
def test_a_slip_never_gives_another_invite(at, typed):
    for text in {TEXT[:at] + typed + TEXT[at + 1 :], TEXT[: at + 1]} - {TEXT}:
        with pytest.raises(BadInput, match="cut short or mistyped"):
            Invite.from_text(text)


@pytest.mark.parametrize(
    ("text", "words"),
    [("/ip4/192.0.2.1/tcp/1", "--peer"), ("gpumarket2xabc", "newer"), (TEXT * 100, "not an invite")],
    ids=str.__len__,
)
def test_what_is_no_invite_is_named(text, words):
    with pytest.raises(BadInput, match=words):
        Invite.from_text(text)
