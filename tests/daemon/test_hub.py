"""A real hub and real nodes, through the real commands."""

import csv
import io
import json
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import httpx
import pytest
from standardwebhooks import Webhook

from gpumarket.records.keys import Identity
from gpumarket.records.money import format_usd, read_usd
from sim.bench.certificates import certificate
from sim.market import offer
from tests.support.daemons import LOOPBACK, wait_for
from tests.support.records import BUYER, STRANGER, agreement
from tests.support.web import web_server


@pytest.fixture(scope="module")
def hub(shared_daemon):
    return shared_daemon("hub").hub_up()


def test_a_lease_is_paid_through_a_hub_that_is_killed_in_the_middle(daemon, tmp_path):
    with web_server(lambda _: (204, {}, b"")) as (webhook, posts):
        seller = daemon("seller").hub_up("--fee-bps", 100, "--webhook", webhook)  # One home for both.
        seller.up("--hub", seller.hub["url"]).sell(offer("=1+1;@A1", "36"), "--voucher-every", "200ms")
        buyer = daemon("buyer").up("--hub", seller.hub["url"], peer=seller)
        assert "$36.00 too little" in buyer.run("rent", code=1).stderr
        for _ in range(2):
            seller.run("hub", "credit", buyer.status["key"], "$50", "--ref", "once")
        lease = buyer.json("rent")
        assert buyer.json("wallet")["holds"][0]["lease"] == lease["id"]
        wait_for(lambda: seller.client.lease(lease["id"])["receipt"])

        seller.kill(["hub"])
        billed_ms = buyer.client.lease(lease["id"])["billed_ms"]
        wait_for(lambda: buyer.client.lease(lease["id"])["billed_ms"] > billed_ms + 1000)
        assert "nothing listens there" in buyer.run("wallet", code=1).stderr
        assert "waiting" in seller.run("status").stdout
        paid = read_usd(buyer.json("release", lease["id"])["paid_usd"])
        assert "not yet redeemed" in seller.run("ledger").stdout
        seller.hub_up()
        wait_for(lambda: all(node.client.lease(lease["id"])["settled"] for node in (buyer, seller)))
        wait_for(lambda: posts and b"hold.closed" in posts[-1].body)

    wallets = [
        (wallet["balance_usd"], wallet["held_usd"])
        for wallet in (buyer.json("wallet"), seller.json("wallet"))
    ]
    assert wallets == [(format_usd(amount), "0.000000") for amount in (50_000_000 - paid, paid - paid // 100)]
    assert (
        seller.json("hub", "audit").items() >= {"balanced": True, "fees_usd": format_usd(paid // 100)}.items()
    )
    (receipt := tmp_path / "receipt.json").write_text(json.dumps(seller.client.lease(lease["id"])["receipt"]))
    assert buyer.json("verify", receipt)["signers"] == [seller.hub["key"]]
    (row,) = csv.DictReader(io.StringIO(seller.run("ledger", "--csv").stdout))
    assert (row["gpu"], row["redeemed_usd"]) == ("'=1+1,@A1", format_usd(paid))
    checker = Webhook((seller.home.path / "hub-webhook.secret").read_text().strip())
    kinds = {checker.verify(post.body, dict(post.headers))["type"].split(".", 4)[4] for post in posts}
    assert kinds == {"pass.issued.v1", "hold.opened.v1", "voucher.redeemed.v1", "hold.closed.v1"}

    table = buyer.run("search", "--min-reliability", "100%", "--sort", "cost").stdout
    assert all(words in table for words in ("COST+", "STOPS/H", "0.50", "100%"))
    (match,) = buyer.json("search", "--sort", "cost")
    assert float(match["expected_usd"]) / float(match["usd_per_hour"]) == pytest.approx(1.3, abs=0.02)
    (statement := tmp_path / "statement.json").write_text(
        json.dumps(match["track_record"]["hub"]["statement"])
    )
    assert buyer.json("verify", str(statement))["type"] == "gpumarket.statement"
    buyer.run("block", seller.status["key"][8:16])
    assert "1 matches, but is blocked" in buyer.run("search").stderr
    buyer.run("unblock", buyer.json("block")[0])
    assert buyer.json("search")[0]["pays"] == "credit"


def test_one_balance_backs_no_more_than_itself_with_fifty_sellers_racing(hub):
    hub.run("hub", "credit", BUYER.key, "7.5")
    now_ms, start = time.time_ns() // 10**6, Barrier(50)

    def race(number):
        seller = Identity(bytes([100 + number]) * 32)
        lease = agreement("1", hub=hub.hub["key"], seller=seller, now=now_ms).record.signed_by(seller)
        with httpx.Client(trust_env=False, verify=False, timeout=60) as http:
            start.wait()
            return http.post(hub.hub["url"] + "/holds", json=lease.to_json()).json()

    with ThreadPoolExecutor(50) as pool:
        answers = [answer.get("coversUsd") or answer["code"] for answer in pool.map(race, range(50))]
    assert sorted(answers) == ["0.033333"] * 7 + ["insufficient_funds"] * 43  # Each is signed for 2 minutes.
    assert hub.json("hub", "audit").items() >= {"balanced": True, "held_usd": "7.000000"}.items()


def test_the_public_gets_problems_and_none_of_the_operators_routes(hub):
    operator = json.loads(hub.home.hub_file.read_text())
    grant, token = (
        {"key": STRANGER.key, "usd": "1.000000", "ref": "a"},
        {"authorization": f"Bearer {operator['token']}"},
    )
    with httpx.Client(base_url=hub.hub["url"], trust_env=False) as http:
        answers = [
            http.post("/credits", json=grant, headers=token),
            http.post(operator["url"] + "/credits", json=grant),
            http.post("/vouchers", content=b"[" * 100_000),
            http.post("/vouchers", content=b" " * (2**21 + 1)),
            http.post("/vouchers", json={"type": "gpumarket.voucher", "lease": "sha256:" + "0" * 64}),
            http.post("/holds", content=b"\xff\xfe"),
            http.get("/payees/nobody"),
            http.get("/passes"),
        ]
    assert [(answer.status_code, answer.json()["code"]) for answer in answers] == [
        (404, "not_found"),
        (401, "unauthorized"),
        (400, "bad_input"),
        (413, "too_large"),
        (409, "unknown_lease"),
        (400, "bad_input"),
        (400, "bad_input"),
        (409, "wrong_kind"),
    ]


def test_a_backup_of_a_running_hub_is_a_home_with_the_same_key_and_books(hub, daemon):
    hub.run("hub", "credit", STRANGER.key, "3")
    copy = daemon("copy")
    hub.run("hub", "backup", copy.home.path)
    assert "never replaced" in hub.run("hub", "backup", copy.home.path, code=1).stderr
    assert copy.json("hub", "audit") == hub.json("hub", "audit")
    assert copy.hub_up().hub["key"] == hub.hub["key"]
    assert {path.stat().st_mode & 0o077 for path in copy.home.path.iterdir()} == {0}


def test_a_node_pins_the_key_of_a_hub_that_it_reached_over_tls(hub, daemon, tmp_path):
    cert, key = certificate(tmp_path)
    own, node = daemon("tls").hub_up("--tls-cert", cert, "--tls-key", key), daemon()
    up = ("up", "--listen", LOOPBACK, "--hub")
    assert "certificate is not trusted" in node.run(*up, own.hub["url"], code=1).stderr
    assert node.up("--hub", own.hub["url"], "--hub-ca", cert).json("wallet")["hub"] == own.hub["key"]
    node.run("down")
    own.run("hub", "down")
    assert f"{own.hub['key']} is pinned" in node.run(*up, hub.hub["url"], code=1).stderr
    assert "is not a hub" in node.run(*up, hub.hub["url"] + "/typo", code=1).stderr
    assert (
        node.up("--hub", own.hub["url"]).status["hub"]["key"] == own.hub["key"]
    )  # Although that hub is down.


@pytest.mark.parametrize(
    ("args", "code", "told"),
    [
        (["hub", "up", "--fee-bps", "10001"], 2, "from 0 to 10000"),
        (["hub", "up", "--rpc", "http://127.0.0.1:1"], 2, "also needs --token and --gas-key"),
        (["hub", "up", "--token", "0x5aAeb6053F3E94C9b9A09f33669435E7Ef1BeAeD"], 2, "checksum"),
        (["hub", "up", "--tls-cert", "missing.pem"], 2, "No such file"),
        (["hub", "credit", "3f9a", "5"], 2, "not a whole key"),
        (["hub", "credit", BUYER.key, "5"], 1, "gpumarket hub up"),
        (["hub", "audit"], 1, "there is no hub"),
        (["search", "--min-reliability", "101"], 2, "not a share"),
    ],
)
def test_bad_input_is_named(daemon, args, code, told):
    assert told in daemon().run(*args, code=code).stderr
