"""What each release wrote still opens. The kept files are never edited: a failure here is a broken promise."""

import ast
import json
import os
import subprocess
import sys
import tomllib
from decimal import Decimal
from pathlib import Path

import pytest

from gpumarket.hub import schema as hub_schema
from gpumarket.hub.postgres.schema import MIGRATIONS
from gpumarket.lease.agreement import Agreement
from gpumarket.lease.end import End
from gpumarket.lease.hub.hold import Hold
from gpumarket.lease.hub.hub_record import HubTerms
from gpumarket.lease.hub.receipt import Receipt
from gpumarket.lease.voucher import Voucher
from gpumarket.market.ask import read_ask
from gpumarket.market.invite import Invite
from gpumarket.market.membership import Membership, Revocations
from gpumarket.market.refresh import expand, read_refreshes
from gpumarket.records.record import Record
from gpumarket.store import migrations as node_schema
from tests.releases.keep import RELEASES, restore
from tests.support.daemons import wait_for
from tests.support.released import after_0_1_0

KEPT = sorted(path.parent for path in RELEASES.glob("*/answers.json"))
every_release = pytest.mark.parametrize("release", KEPT, ids=lambda path: path.name)


def as_far_as(old, new):
    """`new` without the fields that later releases have added."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {name: as_far_as(old[name], new[name]) for name in old if name in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [*map(as_far_as, old, new)]
    return new


def test_a_release_is_kept():
    assert KEPT


@every_release
def test_its_homes_open_whole(release, daemon, tmp_path):
    old = json.loads((release / "answers.json").read_text())
    nodes = {name: daemon(name) for name in ("buyer", "seller")}
    buyer, seller = nodes.values()
    for name, node in nodes.items():
        restore(release / name, node.home.path)
    assert as_far_as(old["audit"], buyer.json("hub", "audit")) == old["audit"]

    # Only the addresses and the hook are given anew.
    hub = ("--hub", buyer.hub_up().hub["url"])
    buyer.up(*hub, "--hook", "sh -c 'cat >> events'", cwd=tmp_path)
    seller.up(*hub, peer=buyer, listen="none")
    assert (buyer.hub["fee_bps"], seller.status["membership"]["name"]) == (250, "gamer")

    for name, node in nodes.items():
        settings = tomllib.loads((release / name / "config.toml").read_text())
        assert (node.status["market"], node.status["hub"]["key"]) == (settings["market"], settings["hub_key"])
        with node.http() as http:
            new = {route: http.get(f"/v1/{route}").json() for route in old[name]}
        # The lease that ran when the daemons were killed goes on or ends, as the day has it.
        (live,) = (lease for lease in old[name]["leases"] if lease["state"] == "running")
        assert node.client.lease(live["id"])["billed_ms"] >= live["billed_ms"] > 0
        for field in live.keys() - {"id", "role", "record", "started_at", "usd_per_hour"}:
            del live[field]
        assert as_far_as(old[name], new) == old[name]

    assert [lease["token"] for lease in buyer.json("--token", old["token"], "leases")] == ["agent"]
    assert (audit := buyer.json("hub", "audit"))["balanced"]
    (gamer,) = (each for each in buyer.json("members") if each["name"] == "gamer")
    assert Decimal(gamer["earned_usd"]) >= Decimal(audit["redeemed_usd"]) - Decimal(audit["fees_usd"]) > 0
    (job, *_) = old["buyer"]["jobs"]
    assert buyer.client.job(job["lease"])["id"] == job["id"]

    for volume in old["buyer"].get("volumes", ()):
        buyer.run("volumes", "cp", f"{volume['name']}:/", tmp_path / "volume")
        assert (tmp_path / "volume/link").read_text() == "one\ntwo\n"
        (saver,) = (each for each in old["buyer"]["jobs"] if each["exit_code"] == 3)
        assert buyer.run("logs", saver["id"]).stdout == "saved\n"

    def granted():
        lines = (tmp_path / "events").read_text().split("\n")[:-1]
        return {event["subject"] for event in map(json.loads, lines) if "granted" in event["type"]}

    leases = {lease["id"] for lease in old["buyer"]["leases"]}
    wait_for(lambda: (tmp_path / "events").exists() and granted() == leases)


@every_release
def test_its_wire_records_are_read_and_verify(release):
    wire = json.loads((release / "wire.json").read_text())
    invite, ask = Invite.from_text(wire["invite"]), read_ask(bytes.fromhex(wire["ask"]))
    hub_key, terms = HubTerms.verified(wire["hub"])
    assert (invite.hub_key, invite.market, terms.fee_bps) == (hub_key, ask.market, 250)
    assert Membership.verified(wire["membership"], invite.operator, invite.market).member == ask.seller
    assert Revocations.verified(wire["revocations"], invite.operator, invite.market).seq > 0
    assert [*Record.read(wire["pass"]).signers()] == [hub_key]
    if "refresh" in wire:
        (refresh,) = read_refreshes(bytes.fromhex(wire["refresh"]), 1)
        assert [each.id for each in expand([(ask, refresh)])] == [ask.id]

    agreement = Agreement.read(Record.read(wire["record"]))
    agreement.record.require_signers(invite.operator, ask.seller)
    assert (agreement.offer_id, agreement.hub) == (ask.offer.id, hub_key)
    served_ms = End.verified(wire["end"], agreement, ask.seller).ms
    assert Voucher.verified(wire["voucher"], agreement).ms == served_ms > 0
    assert Receipt.verified(wire["receipt"], agreement).total_ms == served_ms
    assert Hold.verified(wire["hold"], agreement).covers > 0


@pytest.mark.parametrize("module", [node_schema, hub_schema], ids=["node", "hub"])
def test_no_released_migration_is_edited(released, module):
    def migrations(path):
        found = ast.parse(path.read_text()).body
        return [ast.dump(each) for each in found if isinstance(each, ast.FunctionDef) and each.decorator_list]

    old = migrations(Path(released["PYTHONPATH"], *module.__name__.split(".")).with_suffix(".py"))
    assert old and migrations(Path(module.__file__))[: len(old)] == old


@after_0_1_0
def test_no_released_migration_of_postgres_is_edited(released):
    program = "from gpumarket.hub.postgres.schema import MIGRATIONS; print(MIGRATIONS)"
    said = subprocess.check_output(
        [sys.executable, "-P", "-c", program], env=os.environ | released, text=True
    )
    old = ast.literal_eval(said)
    assert old and MIGRATIONS[: len(old)] == old
