"""The checker of private markets can fail: a bug is planted, and it must be named."""

from contextlib import suppress

import pytest
import trio

from gpumarket.node.private.card_counts import CardCounts
from gpumarket.node.private.member_gate import MemberGate
from gpumarket.node.seller.share_check import ShareCheck
from gpumarket.records.errors import CannotDo
from sim.actors.members import Club
from sim.checks import check
from sim.market import offer, open_market


async def story():
    async with open_market() as market:
        club = Club(market)
        await club.machine.start()
        for _ in range(4):
            await club.add(sells=offer())
        capped, revoked, outsider = await club.add(max_cards=1), await club.add(), await market.add()
        await trio.sleep(60)
        club.revoke(revoked)
        await trio.sleep(10)
        for buyer in (capped, capped, revoked, outsider):
            with suppress(CannotDo):
                await buyer.rent()
        return check(market.evidence)


def counts_no_other_sellers_cards(patch):
    patch.setattr(CardCounts, "cards_of", lambda *_: 0)


def lets_everyone_in(patch):
    patch.setattr(MemberGate, "admits", lambda *_: True)
    patch.setattr(ShareCheck, "refusal", lambda *_: trio.sleep(0))


def test_with_no_bug_the_story_breaks_no_promise():
    assert trio.run(story) == []


@pytest.mark.parametrize(
    ("plant", "told"),
    [
        (counts_no_other_sellers_cards, ["a share of 1"]),
        (lets_everyone_in, ["never invited", "had been revoked"]),
    ],
)
def test_a_planted_bug_is_caught(monkeypatch, plant, told):
    plant(monkeypatch)
    found = " ".join(
        v.what for v in trio.run(story) if v.checker == "leases_go_to_members_within_their_share"
    )
    assert all(words in found for words in told), found
