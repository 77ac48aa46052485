"""Withdrawals from a credit hub, which its operator decides."""

import json

import pytest
import trio

from gpumarket.hub.cash_outs import MAX_WAITING
from gpumarket.lease.hub.hub_record import CashOut
from gpumarket.lease.hub.payout import write_withdrawal
from gpumarket.ports.hub import Call
from gpumarket.records.errors import CannotDo
from gpumarket.records.sealing import unseal
from sim.market import offer
from tests.hub.test_ledger import Desk
from tests.support.records import BUYER, HUB, NOW, SELLER, STRANGER


def asking(amount, nonce="n", who=SELLER):
    return write_withdrawal(who, HUB.key, amount, nonce, NOW, "ada@pay.example").to_json()


@pytest.fixture
def desk(empty):
    """The seller was granted 50,000 micro-dollars, and has earned 9,000 after the fee."""
    made = Desk(empty(), fee_bps=1000)
    made.hub.passes.credit(SELLER.key, 50_000, "welcome")
    lease = made.open()
    made.now += 10_000
    made.redeem(lease, 10_000)
    return made


def waiting(desk):
    return desk.hub.cash_outs.listed(with_decided=False)


def test_a_cash_out_is_set_aside_once_and_paid_once(desk):
    assert desk.hub.answer(Call.WITHDRAW, asking(6000)) == desk.hub.answer(Call.WITHDRAW, asking(6000))
    assert desk.has(SELLER) == (53_000, 0)
    (asked,) = waiting(desk)
    assert (asked["note"], asked["earned_usd"], asked["granted_usd"]) == (
        "ada@pay.example",
        "0.009000",
        "0.050000",
    )
    assert asked["buyers"] == [{"key": BUYER.key, "name": None, "usd": "0.010000"}]
    assert len({desk.hub.cash_outs.decide(asked["id"][7:15], True, None)["state"] for _ in range(2)}) == 1
    with pytest.raises(CannotDo, match="paid already"):
        desk.hub.cash_outs.decide(asked["id"], False, None)
    assert desk.hub.answer(Call.WITHDRAW, asking(6000))["state"] == "sent" and not waiting(desk)
    assert desk.has(SELLER) == (53_000, 0) and desk.audit().totals["paid_out"] == 6000
    assert desk.hub.books.summary(SELLER.key) == (50_000, 9000, 0, 6000, 0, 0, 53_000)
    assert desk.hub.books.summary(BUYER.key).spent == 10_000


def test_a_refused_one_comes_back_and_only_its_payee_can_read_why(desk):
    desk.hub.answer(Call.WITHDRAW, asking(9000))
    desk.hub.cash_outs.decide(waiting(desk)[0]["id"], False, "no such address")
    account = desk.hub.answer(Call.ACCOUNT, SELLER.key)
    assert desk.has(SELLER) == (59_000, 0) and account["withdrawableUsd"] == "0.009000"
    assert "pay.example" not in json.dumps(account) and "such address" not in json.dumps(account)
    sealed = account["withdrawals"][0]["reply"]
    assert [unseal(sealed, who, HUB.key) for who in (SELLER, STRANGER)] == ["no such address", None]


@pytest.mark.parametrize("call", [Call.WITHDRAW, Call.RECALL])
def test_granted_credit_is_paid_out_only_if_the_operator_says_so(desk, empty, call):
    desk.hub.answer(call, asking(5000, "first"))
    assert (
        desk.refusal(call, asking(4001)) == desk.refusal(call, asking(1, who=BUYER)) == "insufficient_funds"
    )
    assert Desk(empty(), cash_out=CashOut.ALL).hub.answer(call, asking(1, who=BUYER))["state"] == "waiting"


def test_any_text_is_a_nonce_of_its_own(desk):
    nonces = ["a", "a\0", "a\0b", "a\uffff0", "A", "é'?"]
    assert [desk.hub.answer(Call.WITHDRAW, asking(1000, nonce))["nonce"] for nonce in nonces] == nonces
    assert desk.has(SELLER) == (53_000, 0)


def test_one_key_cannot_flood_the_operator(desk):
    for number in range(MAX_WAITING):
        desk.hub.answer(Call.WITHDRAW, asking(1, str(number)))
    assert desk.refusal(Call.WITHDRAW, asking(1)) == "too_many_withdrawals"


def test_the_audit_finds_a_cash_out_that_is_booked_against_the_decision(desk):
    desk.hub.answer(Call.WITHDRAW, asking(6000))
    desk.hub.cash_outs.decide(waiting(desk)[0]["id"], True, None)
    with desk.sql.atomic():
        desk.sql.write("UPDATE withdrawals SET state = 'returned'")
    problems = " ".join(desk.audit({SELLER.key: "ada"}).problems)
    assert "not booked as the operator decided" in problems and f"{SELLER.key[8:16]} ada has" in problems


async def test_a_restored_hub_is_shown_a_paid_cash_out_before_the_same_money_is_asked_for_again(market):
    hub = await market.add_hub()
    seller, buyer = await market.add(sells=offer(usd="3.6")), await market.add()
    await hub.fund(buyer.key, "5")
    lease = await buyer.rent(term_ms=30_000)
    await market.until(lambda: seller.lease(lease).ended and hub.balance(seller.key)[0] == 30_000)
    backup, wallet = hub.back_up(), seller.node.wallet
    for nonce, is_paid in (("refused", False), ("paid", True)):
        await wallet.withdraw(None, nonce, "in cash")
        await hub.decide(hub.hub.cash_outs.listed(with_decided=False)[0]["id"], is_paid)
    paid, refused = (await wallet.statement()).withdrawals
    assert (paid.state, paid.note, refused.state, refused.reply) == ("sent", "in cash", "returned", "not now")
    await hub.restore(backup)
    await trio.sleep(1)
    with pytest.raises(CannotDo, match="nothing that can be withdrawn"):
        await wallet.withdraw(None)
    (back,) = hub.hub.cash_outs.listed(with_decided=False)
    assert (back["usd"], back["recalled"]) == ("0.030000", True)
