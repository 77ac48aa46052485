"""Deposits and payouts on the simulated chain, where crashes and days cost nothing."""

import sqlite3
from contextlib import suppress
from functools import partial

import pytest
import trio

from gpumarket.lease.hub.payout import write_payee, write_withdrawal
from gpumarket.ports.hub import Call
from gpumarket.records.errors import BadInput, CannotDo
from sim.fakes.chain import VAULT, address_of
from tests.support.records import STRANGER

OTHER = "0x" + "a" * 40


@pytest.fixture
async def hub(market):
    return await market.add_hub(usdc=True)


@pytest.fixture
async def user(market, hub):
    user = await market.add("user")
    await hub.fund(user.key, "5")
    await user.node.wallet.register(address_of(user.key))
    return user


async def insist(hub, act):
    for _ in range(20):
        await hub.start()
        with suppress(CannotDo):
            return await act()
        await trio.sleep(5)
    pytest.fail("it never worked")


@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize("commit", range(5))
async def test_a_crash_at_any_commit_moves_each_amount_once(market, hub, user, moment, commit):
    hub.crash_at_commit(moment, skip=commit)
    await insist(hub, partial(hub.fund, user.key, "2", "second"))
    await insist(hub, partial(user.node.wallet.withdraw, 3_000_000, "once"))
    await trio.sleep(200)
    await hub.start()
    await trio.sleep(200)
    assert (hub.lives, hub.is_busy, hub.hub.books.frozen) == (2, False, None)
    assert (hub.balance(user.key), hub.chain.held()) == ((4_000_000, 0), 4_000_000)


async def test_a_payout_that_is_never_mined_returns_to_the_balance(market, hub, user):
    hub.chain.loss = 1
    await user.node.wallet.withdraw(None)
    await trio.sleep(3500)
    assert hub.balance(user.key) == (0, 0)
    await trio.sleep(200)
    assert [each.state for each in (await user.node.wallet.statement()).withdrawals] == ["returned"]
    assert hub.balance(user.key) == (5_000_000, 0)


async def test_an_owner_has_a_day_to_undo_a_thiefs_address(market, hub, user):
    await user.node.wallet.register(OTHER)
    await user.node.wallet.withdraw(None)
    user.crash()
    await trio.sleep(23 * 3600)
    hub.hub.answer(
        Call.REGISTER, write_payee(user.identity, hub.key, address_of(user.key), hub.clock.now_ms()).to_json()
    )
    await trio.sleep(24 * 3600 + 200)
    assert [transfer.target for _, transfer in hub.chain.mined.values()] == [
        VAULT.address,
        address_of(user.key),
    ]


async def test_a_bad_address_or_withdrawal_is_refused_with_its_code(market, hub, user):
    now_ms, me = hub.clock.now_ms(), user.identity
    cases = [
        ("stale", Call.REGISTER, write_payee(me, hub.key, OTHER, now_ms - 60_000)),
        ("wrong_hub", Call.REGISTER, write_payee(me, STRANGER.key, OTHER, now_ms)),
        ("no_account", Call.REGISTER, write_payee(STRANGER, hub.key, OTHER, now_ms)),
        ("bad_input", Call.REGISTER, write_payee(me, hub.key, VAULT.token, now_ms)),
        ("stale", Call.WITHDRAW, write_withdrawal(me, hub.key, 10**6, "n", now_ms - 3_600_000)),
        ("wrong_hub", Call.WITHDRAW, write_withdrawal(me, STRANGER.key, 10**6, "n", now_ms)),
        ("insufficient_funds", Call.WITHDRAW, write_withdrawal(me, hub.key, 5_000_001, "n", now_ms)),
        ("too_small", Call.WITHDRAW, write_withdrawal(me, hub.key, 0, "n", now_ms)),
    ]
    for code, call, record in cases:
        with pytest.raises((BadInput, CannotDo)) as refused:
            hub.hub.answer(call, record.to_json())
        assert refused.value.code == code
        with pytest.raises(BadInput) as refused:
            hub.hub.answer(call, {**record.to_json(), "payee": hub.key})
        assert refused.value.code == "forged"
    assert hub.balance(user.key) == (5_000_000, 0)


async def test_payouts_wait_until_the_chain_has_answered_once(market, hub, user):
    hub.crash()
    hub.chain.is_down = True
    await hub.start()
    await user.node.wallet.withdraw(None)
    await trio.sleep(60)
    assert "not been compared" in hub.hub.books.frozen
    hub.chain.is_down = False
    await market.until(lambda: not hub.is_busy)
    assert hub.chain.held() == 0


async def test_a_withdrawal_that_was_waiting_in_a_backup_is_not_paid_again(market, hub, user):
    hub.chain.is_down = True
    await user.node.wallet.withdraw(3_000_000)
    hub.store.connection.backup(backup := sqlite3.connect(":memory:"))
    hub.chain.is_down = False
    await market.until(lambda: not hub.is_busy)
    hub.crash()
    await trio.sleep(600)
    backup.backup(hub.store.connection)
    await hub.start()
    await trio.sleep(2 * 3600)
    assert (hub.hub.books.frozen, hub.balance(user.key), hub.chain.held()) == (
        None,
        (2_000_000, 0),
        2_000_000,
    )
