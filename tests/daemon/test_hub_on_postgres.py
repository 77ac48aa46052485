"""Real hub processes on a real PostgreSQL server, through the real command."""

import json
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count, cycle
from threading import Event
from urllib.parse import quote

import httpx
import psutil
import pytest

from gpumarket.client.hub_client import HubClient
from gpumarket.daemon import doctor, hub_database
from gpumarket.daemon.backups import back_up, mark_as_backup
from gpumarket.daemon.lock import holder
from gpumarket.lease.end import End, Reason
from gpumarket.lease.hub.payout import write_withdrawal
from gpumarket.lease.voucher import Voucher
from gpumarket.records.errors import CannotDo
from sim.bench.redemption import party, signed_lease
from sim.market import offer
from sim.postgres import PASSWORD
from tests.support.daemons import wait_for
from tests.support.records import BUYER
from tests.support.released import after_0_1_0
from tests.support.web import web_server

SPELLINGS = (PASSWORD, quote(PASSWORD, safe=""), "7f3a")


def beside(first, other):
    other.home.create()
    shutil.copy(first.home.path / "hub.key", other.home.path)
    return other


def without_password(url):
    return url.replace(f":{SPELLINGS[1]}", "")


def status(hub):
    return HubClient.of(hub.home).status()


def stop_all(postgres, last):
    last.kill()
    wait_for(lambda: not postgres.ask("SELECT 1 FROM pg_locks WHERE locktype = 'advisory'"))


def post(hub, path, body):
    return httpx.post(hub.hub["url"] + path, json=body, trust_env=False, timeout=60)


def test_processes_share_a_key_and_settings_and_one_that_differs_is_refused(daemon, postgres):
    url = postgres.new_database()
    first = daemon("first").hub_up("--database", url, "--fee-bps", 250, "--hold", "60m")
    stranger, second = daemon("stranger"), beside(first, daemon("second"))
    assert "copy its hub.key" in stranger.run("hub", "up", "--database", url, code=2).stderr.replace(
        "\n", " "
    )
    assert not (stranger.home.path / "hub.key").exists()
    refused = second.run("hub", "up", "--database", url, "--fee-bps", 1, "--hold", "1h", code=2).stderr
    assert "run with --fee-bps 250. Start" in " ".join(refused.split())
    second.hub_up("--database", url)
    assert (second.hub["key"], second.hub["fee_bps"]) == (first.hub["key"], 250)
    assert second.hub["database"] == {
        "url": without_password(url),
        "processes": 2,
        "leads": False,
        "error": None,
    }
    for hub in (first, second):
        assert hub.json("hub", "credit", BUYER.key, "5", "--ref", "once")["balance_usd"] == "5.000000"
    first.kill()
    wait_for(lambda: status(second)["database"]["leads"])
    stop_all(postgres, second)
    assert second.hub_up("--fee-bps", 100).hub["fee_bps"] == 100
    second.kill()
    assert first.hub_up().hub["fee_bps"] == 100  # Whichever starts first, the change stays.
    first.kill()
    empty = postgres.new_database()
    assert "holds no hub" in " ".join(first.run("hub", "up", "--database", empty, code=2).stderr.split())


def test_the_password_is_only_in_its_own_private_file(daemon, postgres, tmp_path):
    hub, url = daemon(), postgres.new_database()
    wrong = hub.run("hub", "up", "--database", url.replace("open", "shut"), code=1)
    assert "authentication failed" in " ".join(wrong.stderr.split())
    unescaped = hub.run("hub", "up", "--database", url.replace("%2F", "/"), code=2)
    command = hub.command("hub", "up", "--foreground", f"--database={url}")
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            told = [process.stdout.readline()]
            wait_for(hub.home.hub_file.exists)
            told += psutil.Process(holder(hub.home.path, "hub")).cmdline()
            asked = [
                hub.run("hub", *words) for words in (["status"], ["audit"], ["backup", tmp_path / "copy"])
            ]
        finally:
            process.terminate()
        told.append(process.stdout.read())
    told += [done.stdout + done.stderr for done in (wrong, unescaped, *asked)]
    assert not any(secret in "".join(told) for secret in SPELLINGS)
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    (kept,) = [path for path in files if any(each.encode() in path.read_bytes() for each in SPELLINGS)]
    assert (kept, kept.stat().st_mode & 0o777) == (hub.home.path / "hub-database.password", 0o600)


def test_a_hub_moves_to_postgres_and_back_by_a_backup_and_its_old_file_is_never_served(daemon, postgres):
    hub, url = daemon().hub_up("--fee-bps", 250), postgres.new_database()
    buyer, lease = signed_lease(0, hub.hub["key"])
    seller = party("seller", 0)

    def trade(total_ms):
        assert post(hub, "/vouchers", Voucher.write(buyer, lease, total_ms, 0).record.to_json()).is_success
        asked = write_withdrawal(seller, hub.hub["key"], 100, f"\0{total_ms}", time.time_ns() // 10**6)
        assert post(hub, "/withdrawals", asked.to_json()).is_success

    hub.run("hub", "credit", buyer.key, "10")
    assert post(hub, "/holds", lease.record.to_json()).is_success
    trade(4000)
    assert "hub down" in hub.run("hub", "move", "--database", url, code=1).stderr
    hub.kill()  # So its last commits are only in its write-ahead log.
    before, old = hub.json("hub", "audit"), (hub.home.path / "hub.db").read_bytes()
    settings = (hub.home.path / "hub.toml").read_text()
    assert "hub move" in " ".join(hub.run("hub", "up", "--database", url, code=2).stderr.split())
    assert hub.json("hub", "move", "--database", url)["leases"] == 1
    (hub.home.path / "hub.toml").write_text(settings)  # As if it had been cut off after its commit.
    assert "were moved" in " ".join(hub.run("hub", "up", code=2).stderr.split())
    elsewhere = hub.run("hub", "move", "--database", postgres.new_database(), code=2)
    assert "were moved" in " ".join(elsewhere.stderr.split())
    hub.run("hub", "move", "--database", url)
    assert hub.json("hub", "audit") == before and (hub.home.path / "hub.db").read_bytes() == old
    assert beside(hub, daemon("other")).hub_up("--database", url).hub["fee_bps"] == 250
    hub.hub_up()
    trade(8000)
    after, copy = hub.json("hub", "audit"), daemon("copy")
    assert (after["balanced"], after["fees_usd"], after["withdrawals"]) == (True, "0.000200", 2)
    hub.run("hub", "backup", copy.home.path)
    hub.kill()
    assert "hub move" in " ".join(hub.run("hub", "restore", copy.home.path, code=1).stderr.split())
    assert copy.json("hub", "audit") == after
    assert "never replaced" in " ".join(copy.run("hub", "move", "--database", url, code=1).stderr.split())
    assert copy.hub_up().hub["database"] is None
    assert copy.json("hub", "collect", seller.key)["usd"] == "0.000200"


def test_a_file_that_the_url_names_is_found_from_where_it_was_typed(daemon, postgres, tmp_path):
    (tmp_path / "my pass").write_text(f"*:*:*:hub:{PASSWORD}\n")
    (tmp_path / "my pass").chmod(0o600)
    hub, url = daemon(), without_password(postgres.new_database())
    hub.run("hub", "up", "--database", f"{url}?passfile=my%20pass", cwd=tmp_path)
    assert hub.json("hub", "audit")["balanced"]


def test_doctor_looks_at_the_database_and_a_home_that_is_handed_on_keeps_using_it(daemon, postgres):
    hub, later = daemon().hub_up("--database", postgres.new_database()), daemon("later")
    hub.run("hub", "credit", BUYER.key, "5")
    hub.kill()
    back_up(hub.home, "hub", later.home, is_final=True)
    mark_as_backup(later.home, "hub")
    assert (
        later.json("hub", "audit")["issued_usd"] == "5.000000" and not (later.home.path / "hub.db").exists()
    )
    assert [each["result"] for each in doctor._hub_database(hub.home)] == ["warning"]  # Its fsync is off.
    (hub.home.path / "hub-database.password").write_text("wrong")
    assert [each["result"] for each in doctor._hub_database(hub.home)] == ["failed"]


def test_without_the_extra_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(CannotDo, match=r"gpumarket\[postgres\]"), hub_database.opened(None):
        pass


def test_under_load_a_killed_process_and_a_crashed_database_end_no_lease_and_spend_nothing_twice(
    daemon, postgres
):
    """Each buyer can afford three holds, and asks for six at once through both processes."""
    url = postgres.new_database()
    first = daemon("first").hub_up("--database", url, "--fee-bps", 250, "--rate-limit", 100_000)
    second = beside(first, daemon("second")).hub_up("--database", url, "--rate-limit", 100_000)
    urls, turns, stop, paid = [first.hub["url"], second.hub["url"]], count(), Event(), []
    http = httpx.Client(trust_env=False, timeout=60)

    def insist(method, path, body):
        """As a load balancer would, and then a node."""
        for _ in range(2000):
            try:
                answer = http.request(method, urls[next(turns) % 2] + path, content=body)
            except httpx.TransportError:
                continue
            if answer.status_code != 503:
                return answer
            time.sleep(0.05)
        pytest.fail("the hub never answered")

    def call(path, value):
        return insist("POST", path, json.dumps(value)).json()

    def balance(request):
        answer = insist(request.method, request.path, request.body)
        return answer.status_code, {}, answer.content

    def keep_redeeming(leases):
        for total_ms, (buyer, lease) in zip(count(40, 40), cycle(leases)):
            answer = call(
                "/vouchers", [{"voucher": Voucher.write(buyer, lease, total_ms, 0).record.to_json()}]
            )[0]
            assert not answer["hold"]["closed"] and answer["receipt"]["total"]["ms"] == total_ms
            paid.append((lease.id, total_ms))
            if stop.is_set():
                return

    def after_more_load():
        seen = len(paid)
        wait_for(lambda: len(paid) > seen + 30 or any(each.done() for each in load))

    with http, web_server(balance) as (front, _), ThreadPoolExecutor(16) as threads:
        seller = daemon("seller").up("--hub", front)
        buyer = daemon("buyer").up("--hub", front, peer=seller)
        seller.sell(offer(usd="3.6"), "--voucher-every", "1s")
        wanted = [signed_lease(number, first.hub["key"], buyer=number // 6) for number in range(72)]
        for key in {buyer.status["key"], *(each.key for each, _ in wanted)}:
            HubClient.of(first.home).credit(key, "11.000000", key)
        holds = threads.map(lambda pair: call("/holds", pair[1].record.to_json()), wanted)
        held = [pair for pair, hold in zip(wanted, holds, strict=True) if "code" not in hold]
        assert [each.key for each, _ in held] == [each.key for each, _ in wanted[::2]]
        wait_for(lambda: buyer.json("search"))
        real = buyer.json("rent")
        load = [threads.submit(keep_redeeming, held[at::6]) for at in range(6)]
        try:
            after_more_load()
            first.kill()
            after_more_load()
            postgres.crash()
            try:
                assert http.get(second.hub["url"] + "/health").status_code == 503
                assert status(second)["database"]["error"]
            finally:
                postgres.start()
            after_more_load()
            wait_for(lambda: status(second)["database"]["leads"])
        finally:
            stop.set()
        for each in load:
            each.result()
        assert [each["state"] for node in (buyer, seller) for each in node.json("leases")] == 2 * ["running"]
        totals = dict(paid)
        for pair in held:
            end = End.write(party("seller", wanted.index(pair)), pair[1], Reason.RELEASED, 0, 0)
            assert call("/vouchers", [{"end": end.record.to_json()}])[0]["hold"]["closed"]
        spent = round(float(buyer.json("release", real["id"])["paid_usd"]) * 10**6) + sum(totals.values())
        wait_for(lambda: second.json("hub", "audit")["held_usd"] == "0.000000")
    books = second.json("hub", "audit")
    assert (books["balanced"], books["redeemed_usd"]) == (True, f"{spent / 10**6:.6f}")


def test_a_process_that_starts_alone_changes_the_webhooks_secret_only_when_told_to(daemon, postgres):
    url = postgres.new_database()
    with web_server(lambda _: (204, {}, b"")) as (webhook, _):
        first = daemon("first").hub_up("--database", url, "--webhook", webhook)
        second = beside(first, daemon("second"))
        stop_all(postgres, first)
        refused = second.run("hub", "up", "--database", url, code=2).stderr
        assert "Copy hub-webhook.secret" in " ".join(refused.split())
        assert not (second.home.path / "hub-webhook.secret").exists()
        stop_all(postgres, second.hub_up("--database", url, "--webhook", webhook))
        first.run("hub", "up", code=2)
        shutil.copy(second.home.path / "hub-webhook.secret", first.home.path)
        first.hub_up()


def test_a_start_that_is_refused_for_its_kind_of_money_changes_no_setting(daemon, postgres):
    hub = daemon().hub_up("--database", postgres.new_database(), "--fee-bps", 250)
    stop_all(postgres, hub)
    with hub_database.opened(hub_database.database_of(hub.home, {})) as sql:
        with sql.atomic():
            sql.write("UPDATE facts SET value = 'USDC (a token)' WHERE name = 'money'")
        refused = hub.run("hub", "up", "--fee-bps", 1, code=2).stderr
        assert "Give the --rpc, --token and --gas-key" in " ".join(refused.split())
        assert hub_database.agreed_settings(hub_database.facts_in(sql))["fee_bps"] == 250


@after_0_1_0
def test_the_books_that_a_release_kept_open_whole_and_its_lease_goes_on(released, daemon, postgres):
    old = daemon("hub", released).hub_up("--database", postgres.new_database(), "--fee-bps", 250)
    buyer, lease = signed_lease(0, old.hub["key"])
    old.run("hub", "credit", buyer.key, "10")
    assert post(old, "/holds", lease.record.to_json()).is_success
    assert post(old, "/vouchers", Voucher.write(buyer, lease, 4000, 0).record.to_json()).is_success
    before = old.json("hub", "audit")
    stop_all(postgres, old)
    new = daemon("hub").hub_up()
    assert before.items() <= new.json("hub", "audit").items()
    assert post(new, "/vouchers", Voucher.write(buyer, lease, 8000, 0).record.to_json()).is_success
    after = new.json("hub", "audit")
    assert (after["balanced"], after["fees_usd"]) == (True, "0.000200")
