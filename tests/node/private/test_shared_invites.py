"""Invites that several nodes use, members' names, and a member's life without its operator. In the simulator."""

import pytest
import trio

from gpumarket.api.views.leases import lease_json
from gpumarket.api.views.market import match_json
from gpumarket.api.views.members import MemberViews
from gpumarket.node.private.invites import InviteTerms
from gpumarket.records.errors import BadInput, CannotDo
from gpumarket.records.packing import pack
from gpumarket.records.units import DAY_MS
from sim.actors.members import Club
from sim.market import offer


@pytest.fixture
async def club(market):
    await market.add_hub()
    made = Club(market)
    await made.machine.start()
    return made


@pytest.fixture
def join(market, club):
    async def come(invite, machine=None, name=None):
        machine = machine or market.machine()
        machine.crash()
        machine.operator, machine.invite_code = club.machine.key, invite.code
        machine.store.dead = False
        machine.store.notes.put("name", name)
        await machine.start()
        await trio.sleep(8)
        return machine

    return come


def outcome(machine):
    gate = machine.node.gate
    return str(gate.trouble) if gate.trouble else gate.own.name


async def test_a_shared_invite_admits_as_many_as_it_says_even_at_once_and_credits_each_once(
    market, club, join
):
    invite = club.operator.invites.make("discord", InviteTerms(credit=5, max_cards=2, uses=3))
    async with trio.open_nursery() as nursery:
        for _ in range(5):
            nursery.start_soon(join, invite)
    admitted = [each for each in market.machines[1:] if each.node.gate.own]
    assert sorted(map(outcome, admitted)) == ["discord-1", "discord-2", "discord-3"]
    assert sum("as many nodes" in outcome(each) for each in market.machines[1:]) == 2
    other = club.operator.invites.make("other", InviteTerms(credit=7, uses=9))
    await join(other, admitted[0])
    assert [market.hub.balance(each.key)[0] for each in admitted] == [5, 5, 5]
    assert [(each.name, each.used) for each in club.operator.invites.listed()] == [
        ("discord", 3),
        ("other", 0),
    ]
    assert admitted[0].node.gate.own.max_cards == 2


async def test_an_expired_or_revoked_invite_admits_nobody_else_and_its_members_stay(club, join):
    invites = club.operator.invites
    shared, personal = (
        invites.make(*each)
        for each in [("a", InviteTerms(life_ms=20_000, uses=9)), ("b", InviteTerms(life_ms=1))]
    )
    member = await join(shared)
    await trio.sleep(20)
    assert "has expired" in outcome(await join(shared)) and "has expired" in outcome(await join(personal))
    with pytest.raises(CannotDo, match="--expires"):
        invites.make("a", InviteTerms())
    assert outcome(await join(invites.make("A", InviteTerms(life_ms=0)))) == "a-2"
    invites.revoke(invites.find("a"))
    assert "revoked" in outcome(await join(shared))
    assert outcome(await join(shared, member)) == "a-1"


async def test_a_revoked_key_comes_back_only_by_an_invite_of_its_own(market, club, join):
    invites = club.operator.invites
    member = await join(shared := invites.make("discord", InviteTerms(credit=5, uses=9)))
    club.operator.revoke(club.operator.find("discord-1"))
    for invite in (shared, invites.make("later", InviteTerms(credit=5, uses=9))):
        assert "revoked" in outcome(await join(invite, member))
    assert outcome(await join(invites.make("pardoned", InviteTerms()), member)) == "pardoned"
    assert market.hub.balance(member.key)[0] == 5


async def test_who_joins_by_a_shared_invite_names_itself_once_and_never_like_another(club, join):
    invites = club.operator.invites
    invites.make("Alice", InviteTerms())
    shared = invites.make("discord", InviteTerms(uses=9))
    first, second, third = [await join(shared, name=name) for name in ("Bob", "A1ice", "beef")]
    assert [*map(outcome, (first, second, third))] == ["Bob", "discord-2", "discord-3"]
    assert [outcome(await join(shared, each, "Cy")) for each in (first, second)] == ["Bob", "Cy"]
    with pytest.raises(CannotDo, match="another member"):
        club.operator.rename(club.operator.find("bob"), "DISCORD")
    club.operator.rename(club.operator.find("bob"), "Robert")
    assert club.machine.node.gate.names.key_of("robert") == first.key


async def test_a_list_makes_all_of_its_invites_again_and_skips_who_has_joined(club, join):
    invites = club.operator.invites
    with pytest.raises(BadInput):
        invites.make_each(["ada", "=1+1"], InviteTerms())
    assert not invites.listed()
    (ada, bo), _ = invites.make_each(["ada", "bo", "ADA"], InviteTerms())
    await join(ada)
    made, skipped = invites.make_each(["ada", "bo"], InviteTerms())
    assert (made, [*skipped]) == ([bo], ["ada"])


async def test_a_chosen_name_is_shown_beside_the_members_unless_it_is_anothers(market, club):
    seller, buyer = await club.add(sells=offer(cards=2)), await club.add(credit="5")
    operator = club.machine.node

    async def names_for(chosen):
        seller.node.listings.set_name(chosen)
        await trio.sleep(3)
        shown = match_json(operator, club.machine.search()[0])
        return shown["seller_name"], shown["seller_member"]

    assert await names_for("Member 2") == ("member-1", "member-1")
    assert await names_for("Ada's rig") == ("Ada's rig", "member-1")
    lease = await buyer.rent()
    seller.crash()
    await seller.start()
    sold = lease_json(seller.node, seller.lease(lease))
    assert (sold["buyer_name"], sold["seller_name"]) == ("member-2", "Ada's rig")


async def test_the_operator_remembers_when_it_last_saw_a_member(club):
    member = await club.add(sells=offer(cards=2))

    def shown():
        return MemberViews(club.machine.node, {}).shown(club.operator.find("member-1"))

    await trio.sleep(700)
    present = shown()
    assert (present["online"], present["cards_on_sale"], present["gpus"]) == (True, 2, ["2 x RTX 4090"])
    member.crash()
    await trio.sleep(900)
    absent = shown()
    club.machine.crash()
    await club.machine.start()
    assert (
        not absent["online"] and shown()["last_seen_at"] == absent["last_seen_at"] >= present["last_seen_at"]
    )


async def test_a_member_is_warned_days_before_its_membership_lapses_and_no_more_once_it_is_renewed(
    market, club
):
    member = await club.add()
    club.machine.crash()

    async def warning_after(days):
        member.crash()
        await trio.sleep(days * DAY_MS / 1000)
        await member.start()
        await trio.sleep(10)
        return member.node.gate.warning()

    market.hub.crash()
    assert await warning_after(1) is None
    assert "membership lapses on" in await warning_after(2)
    assert "membership lapsed on" in await warning_after(5)
    await club.machine.start()
    await market.until(lambda: member.node.gate.admits(member.key))
    assert member.node.gate.warning() is None


async def test_a_member_follows_the_operators_word_on_the_hub_only_when_its_own_way_fails(market, club):
    member, other = await club.add(), await club.add()
    line = member.hub

    async def operator_says(url):
        club.machine.crash()
        club.machine.hub.url = url
        await club.machine.start()
        await trio.sleep(400)

    await operator_says("sim://elsewhere")
    assert (member.node.gate.hub_url, line.url) == ("sim://elsewhere", "sim://hub")
    member.node.gate.examine(other.key, pack({"hub": "sim://stranger"}))
    market.hub.url = "sim://stranger"
    await trio.sleep(400)
    assert line.url == "sim://hub"
    market.hub.url = "sim://elsewhere"
    await market.until(lambda: line.url == "sim://elsewhere")
