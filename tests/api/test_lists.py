"""A node with more leases than fit on a page, or in one table."""

import csv
import json
from contextlib import closing
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from gpumarket import CannotDo, Market
from gpumarket.client.client import Client
from gpumarket.client.transport.address import Address
from gpumarket.records.record import Record
from gpumarket.store.store import Store
from sim.bench.growth import copy_lease
from sim.market import offer
from tests.support.daemons import wait_for
from tests.support.web import web_server

COPIES = 600


@pytest.fixture(scope="module")
def node(shared_daemon):
    seller = shared_daemon("seller").up()
    seller.sell(offer(usd="3600"))
    node = shared_daemon().up(peer=seller)
    node.secret = node.client.create_token({"name": "agent", "scopes": ["buy"]})["token"]
    wait_for(lambda: node.client.search({}))
    with Market(node.status["api"], node.secret) as market:
        lease = market.rent(term="0.05s")
        wait_for(lambda: market.lease(lease).json["settled"])
    node.run("down")
    copy_lease(node.home.path / "node.db", COPIES)
    with closing(Store(node.home.path / "node.db")) as store, store.atomic():
        store.connection.create_function("id_of", 1, lambda text: Record.from_text(text).id)
        store.write("UPDATE leases SET record = json_set(record, '$.nonce', 'n' || number)")
        store.write("UPDATE leases SET id = id_of(record)")
    node.up()
    wait_for(lambda: node.client.search({}))
    node.own = node.client.rent({"term_ms": 1})["id"]
    wait_for(lambda: node.client.lease(node.own)["settled"])
    return node


def test_a_caller_that_asks_for_everything_gets_everything_in_one_value(node):
    answer = node.http().get("/v1/leases")
    assert answer.headers["transfer-encoding"] == "chunked"
    assert len({lease["id"] for lease in answer.json()}) == COPIES + 2
    assert node.json("leases") == answer.json()
    assert len(node.run("leases").stdout.splitlines()) == 1 + COPIES + 2


def test_pages_join_up_with_no_gap_and_no_repeat(node):
    with Market(home=node.home.path) as market:
        found = []
        while page := market.leases(limit=250, before=found[0] if found else None):
            found = page + found
        assert found == market.leases()
    assert [each["id"] for each in node.json("leases", "--limit", 2, "--before", node.own[7:15])] == [
        each.id for each in found[-3:-1]
    ]


def test_a_tokens_totals_are_those_of_its_entries_and_it_cannot_page_from_anothers_lease(node):
    with Market(node.status["api"], node.secret) as market, pytest.raises(CannotDo, match="no lease starts"):
        market.leases(before=node.own)
    agent = Client(Address(node.status["api"], node.secret))
    whole, newest = agent.ledger(), agent.ledger(1)
    assert len(whole["entries"]) == COPIES + 1 and len(newest["entries"]) == 1
    assert Decimal(newest["spent_usd"]) == Decimal(whole["spent_usd"]) == (COPIES + 1) * Decimal("0.05")


def test_the_ledger_is_the_same_in_each_form(node):
    whole = node.http().get("/v1/ledger").json()
    assert node.json("ledger") == whole and whole["spent_usd"] == node.client.ledger(1)["spent_usd"]
    rows = list(csv.DictReader(node.run("ledger", "--csv").stdout.splitlines()))
    assert [row["lease"] for row in rows] == [entry["lease"] for entry in whole["entries"]]
    assert f"spent   {whole['spent_usd']}" in node.run("ledger").stdout


def test_a_period_takes_whole_local_years_months_and_days(node):
    began = datetime.fromisoformat(node.client.ledger()["entries"][0]["started_at"]).astimezone(UTC)
    for words in (["--since", f"{began:%Y-%m-%d}"], ["--since", began.year, "--until", began.year + 1]):
        assert len(node.json("ledger", *words, env={"TZ": "UTC"})["entries"]) == COPIES + 2
    assert node.json("ledger", "--period", "2020-02")["spent_usd"] == "0.000000"
    shown = node.run("ledger", "--period", "2024-2", env={"TZ": "AEST-10", "PYTHONPATH": ""}).stdout
    assert "from 2024-02-01T00:00:00+10:00 to 2024-03-01T00:00:00+10:00" in shown
    for words, cause in (
        (["--period", "03/04/2026"], "is not a date"),
        (["--period", "2026-13"], "is not a date"),
        (["--since", "2027", "--until", "2025"], "ends before it begins"),
    ):
        done = node.run("ledger", "--csv", *words, code=2)
        assert cause in done.stderr and not done.stdout


def test_a_list_that_is_cut_off_is_an_error_and_one_from_an_older_node_is_read_whole():
    def respond(request):
        if "jobs" in request.path:
            return 200, {"content-type": "application/jsonl", "content-length": 100}, b'{"id": 1}\n'
        return (
            200,
            {"content-type": "application/json"},
            json.dumps([{"id": 1}, {"id": 2}], indent=1).encode(),
        )

    with web_server(respond) as (url, _):
        client = Client(Address(url, "token"))
        assert list(client.each("leases")) == [{"id": 1}, {"id": 2}]
        with pytest.raises(CannotDo, match="hung up"):
            list(client.each("jobs"))
