"""A USDC hub against a real chain, through the real commands and the official x402 client."""

import base64
import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import pytest

from gpumarket.lease.hub.payout import (
    PAYER_HEADER,
    pass_path,
    sign_pass_request,
    write_payee,
    write_withdrawal,
)
from gpumarket.records.money import read_usd
from gpumarket.store.store import Store
from sim.market import offer
from tests.support.daemons import wait_for
from tests.support.records import BUYER, STRANGER


@pytest.fixture
def hub(daemon, chain):
    hub = daemon("hub")
    hub.vault, key_file = chain.account(gas=10**19)
    return hub.hub_up(
        "--rpc", chain.url, "--token", chain.token.address, "--gas-key", key_file, "--fee-bps", 250
    )


def payment_for(url, account):
    from x402 import x402ClientSync
    from x402.http.utils import decode_payment_required_header, encode_payment_signature_header
    from x402.mechanisms.evm.exact.client import ExactEvmScheme

    demand = httpx.get(url, trust_env=False)
    assert demand.status_code == 402 and demand.headers["content-type"] == "application/json"
    (in_body,), header = (
        demand.json()["accepts"],
        json.loads(base64.b64decode(demand.headers["payment-required"])),
    )
    assert in_body.items() > header["accepts"][0].items() and in_body["resource"] == url
    assert (demand.json()["x402Version"], demand.json()["code"]) == (2, "payment_required")
    client = x402ClientSync().register("eip155:31337", ExactEvmScheme(account)).set_spend_controls(False)
    payload = client.create_payment_payload(
        decode_payment_required_header(demand.headers["payment-required"])
    )
    return encode_payment_signature_header(payload)


def pay(url, payment, payer=BUYER):
    headers = {"payment-signature": payment, PAYER_HEADER: sign_pass_request(payer, url)}
    return httpx.get(url, headers=headers, trust_env=False, timeout=60)


def test_money_goes_from_a_buyers_key_file_to_a_sellers_address(daemon, chain, hub):
    (payer, key_file), (payee, _) = chain.account(tokens=100_000_000), chain.account()
    seller = daemon("seller").up("--hub", hub.hub["url"])
    buyer = daemon("buyer").up("--hub", hub.hub["url"], peer=seller)
    seller.sell(offer(usd="360"), "--voucher-every", "200ms")
    assert "too few tokens" in buyer.run("wallet", "fund", "101", "--key-file", key_file, code=1).stderr
    funded = buyer.json("wallet", "fund", "$20", "--key-file", key_file)
    assert (funded["balance_usd"], funded["address"]) == ("20.000000", payer.address)
    assert (chain.tokens_of(payer), chain.tokens_of(hub.vault)) == (80_000_000, 20_000_000)

    wait_for(lambda: buyer.client.search({}))
    buyer.json("rent", "--for", "1s")
    wait_for(lambda: all(node.client.leases()[0]["settled"] for node in (buyer, seller)))
    assert "no payout address" in seller.run("wallet", "withdraw", code=1).stderr
    seller.json("wallet", "address", payee.address)
    for _ in range(2):
        assert seller.json("wallet", "withdraw", "--ref", "once")["state"] == "sent"
    assert "sent" in buyer.run("wallet", "withdraw").stdout

    assert [chain.tokens_of(each) for each in (payer, payee, hub.vault)] == [99_900_000, 97_500, 2500]
    ledger = seller.json("ledger")
    assert [read_usd(ledger[f"{name}_usd"]) for name in ("earned", "redeemed", "fees", "paid_out")] == [
        100_000,
        100_000,
        2500,
        97_500,
    ]
    assert hub.json("hub", "audit").items() >= {"balanced": True, "fees_usd": "0.002500"}.items()
    assert "grants no credit" in hub.run("hub", "credit", buyer.status["key"], "1", code=1).stderr


def test_a_payment_buys_one_pass_for_one_key(chain, hub):
    payer, _ = chain.account(tokens=9_000_000)
    url, others = (hub.hub["url"] + pass_path(who.key, 2_000_000) for who in (BUYER, STRANGER))
    payment = payment_for(url, payer)
    assert pay(url, payment, STRANGER).json()["code"] == "forged"
    assert pay(url.replace("cap=2", "cap=3"), payment).json()["code"] == "bad_payment"
    assert {pay(url, junk).json()["code"] for junk in ("x", "e30=", "W10=", payment[:-40])} == {"bad_payment"}
    deep = httpx.post(hub.hub["url"] + "/vouchers", content=b"[" * 10**6, trust_env=False)
    assert deep.json()["code"] == "bad_input"
    for field, value in (("validBefore", 1e999), ("validAfter", None), ("nonce", "0x1"), ("from", 7)):
        twisted = json.loads(base64.b64decode(payment))
        twisted["payload"]["authorization"][field] = value
        assert pay(url, base64.b64encode(json.dumps(twisted).encode())).json()["code"] == "bad_payment"
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda _: pay(url, payment), range(4)))
    assert len({answer.text for answer in answers}) == 1
    assert answers[0].json()["capUsd"] == "2.000000"
    assert pay(others, payment, STRANGER).json()["code"] == "replayed"
    assert chain.tokens_of(payer) == 7_000_000


def test_a_payment_that_is_mined_while_the_hub_is_dead_is_booked_once(daemon, chain, hub):
    payer, key_file = chain.account(tokens=9_000_000)
    buyer = daemon("buyer").up("--hub", hub.hub["url"])
    chain.rpc("evm_setAutomine", False)
    with ThreadPoolExecutor(1) as pool:
        funding = pool.submit(buyer.json, "wallet", "fund", "2", "--key-file", key_file)
        wait_for(lambda: chain.rpc("txpool_status")["pending"] != "0x0")
        assert buyer.client.wallet()["arriving_usd"] == "2.000000"
        hub.kill()
        chain.rpc("evm_mine")
        assert hub.hub_up().hub["frozen"] is None
        assert funding.result()["balance_usd"] == "2.000000"
    assert hub.json("hub", "audit").items() >= {"balanced": True, "issued_usd": "2.000000"}.items()
    assert chain.tokens_of(payer) == 7_000_000


def test_a_hub_restored_from_an_old_backup_pays_nothing_out(daemon, chain, hub, tmp_path):
    payer, key_file = chain.account(tokens=9_000_000)
    buyer = daemon("buyer").up("--hub", hub.hub["url"])
    buyer.json("wallet", "fund", "5", "--key-file", key_file)
    hub.json("hub", "backup", tmp_path / "copy")
    buyer.json("wallet", "withdraw", "3")
    buyer.run("down")
    with closing(Store(buyer.home.path / "node.db")) as store, store.atomic():
        store.write("DELETE FROM withdrawals")  # A payee that keeps quiet about it.
    buyer.up()
    hub.kill()
    shutil.rmtree(hub.home.path)
    (tmp_path / "copy").rename(hub.home.path)

    assert hub.hub_up().hub["frozen"] == "the vault holds 2.00, but the books say 5.00"
    assert buyer.json("wallet", "withdraw", "1")["state"] == "waiting"
    assert "Send the difference" in hub.run("hub", "unfreeze", code=1).stderr
    assert chain.tokens_of(payer) == 7_000_000
    chain.do(chain.token.functions.mint(hub.vault.address, 3_000_001))
    assert hub.json("hub", "unfreeze")["frozen"] is None
    wait_for(lambda: chain.tokens_of(payer) == 8_000_000)


def test_the_two_kinds_of_hub_never_mix(daemon, chain, hub):
    hub.run("hub", "down")
    undone = hub.run("hub", "up", "--rpc", "none", "--token", "none", "--gas-key", "none", code=2)
    assert "cannot change to credit" in undone.stderr
    _, key_file = chain.account()
    usdc = ("hub", "up", "--rpc", chain.url, "--gas-key", key_file, "--token")
    credit = daemon("credit").hub_up()
    credit.run("hub", "down")
    assert "keeps credit" in credit.run(*usdc, chain.token.address, code=2).stderr
    assert "no EIP-3009 token" in daemon("new").run(*usdc, hub.vault.address, code=2).stderr


def test_on_postgres_a_payout_is_made_once_although_its_leader_is_killed(daemon, chain, postgres):
    (vault, gas_key), (payer, _), (payee, _) = (
        chain.account(gas=10**19),
        chain.account(10**7),
        chain.account(),
    )
    options = ("--database", postgres.new_database(), "--rpc", chain.url, "--token", chain.token.address)
    leader, other = daemon("leader").hub_up(*options, "--gas-key", gas_key), daemon("other")
    other.home.create()
    shutil.copy(leader.home.path / "hub.key", other.home.path)
    hub = other.hub_up(*options, "--gas-key", gas_key).hub
    url = hub["url"] + pass_path(BUYER.key, 10**7)
    assert hub["frozen"] is None and pay(url, payment_for(url, payer)).is_success
    chain.rpc("evm_setAutomine", False)
    now_ms = time.time_ns() // 10**6
    for path, record in (
        ("/payees", write_payee(BUYER, hub["key"], payee.address.lower(), now_ms)),
        ("/withdrawals", write_withdrawal(BUYER, hub["key"], 4_000_000, "once", now_ms)),
    ):
        assert httpx.post(hub["url"] + path, json=record.to_json(), trust_env=False, timeout=60).is_success
    wait_for(lambda: chain.rpc("txpool_content")["pending"])
    leader.kill()
    chain.rpc("evm_mine")
    chain.rpc("evm_setAutomine", True)
    wait_for(lambda: other.json("hub", "audit")["paid_out_usd"] == "4.000000")
    assert (chain.tokens_of(payee), chain.tokens_of(vault)) == (4_000_000, 6_000_000)
    assert other.json("hub", "unfreeze")["frozen"] is None
