"""Finds what keeps a node from selling or buying, and says how to mend each thing."""

import ipaddress
import subprocess
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import suppress

from gpumarket.client.client import Client
from gpumarket.client.home import Home
from gpumarket.daemon import hub_database
from gpumarket.daemon.entrance_check import check, examine_entrance
from gpumarket.daemon.settings import Settings
from gpumarket.machine.awake import why_it_may_sleep
from gpumarket.machine.checkup import examine_sandbox
from gpumarket.machine.prover.prover import CardProver
from gpumarket.machine.rig import LocalRig
from gpumarket.ports.prover import Target
from gpumarket.ports.rig import Survey
from gpumarket.records.errors import BadInput, CannotDo
from gpumarket.schema.selling import OfferJson
from gpumarket.schema.status import CheckJson, StatusJson
from gpumarket.settlement.hub import look_up

_SET_THE_CLOCK = "sudo timedatectl set-ntp true. Under WSL2: sudo hwclock -s"


async def examine(home: Home) -> AsyncIterator[CheckJson]:
    """It works with no node running. What only a seller needs fails only on a machine that has something to sell."""
    client, status, offers = None, None, []
    try:
        client = Client.of(home)
        status = client.status(timeout_s=5)
        offers = client.offers()
        yield check("node", "ok", f"it runs as process {status['pid']}.")
    except CannotDo as error:
        yield check(
            "node", "failed", "it is not running." if error.code == "no_node" else str(error), "gpumarket up"
        )
    survey = await LocalRig().survey()
    declared = [device for offer in offers for device in offer["devices"]]
    devices = declared or [card.devices[0] for card in survey.cards]
    yield _driver(survey)
    for finding in (findings := await examine_sandbox(devices)):
        yield check(*finding)
    refusals = [offer["no_jobs"] for offer in offers if offer["no_jobs"]]
    if refusals and not any(finding.result == "failed" for finding in findings):
        mend = "Restart the node from this terminal, or the PC if the node is a service."
        yield check(
            "jobs", "failed", f"a trial passes here, but the node's last one did not: {refusals[0]}", mend
        )
    if offers or survey.cards:
        yield await _proofs(offers, survey)
    for each in (*_owner(survey), _clock(status), _reach(client, status), await _hub(home, status)):
        yield each
    for each in _hub_database(home):
        yield each
    if client and status:
        for each in _membership(status):
            yield each
        async for each in _entrance(home, client, status):
            yield each


def _driver(survey: Survey) -> CheckJson:
    names = [f"{card.name} {card.profile or ''}".strip() for card in survey.cards]
    found = ", ".join(f"{names.count(name)} x {name}" for name in dict.fromkeys(names))
    mend = "Install the maker's driver, reboot, and see that `nvidia-smi` or `amd-smi` shows the card."
    if survey.host.is_wsl:
        mend = "Install NVIDIA's driver in Windows, and none inside WSL2. Then run `wsl --update`."
    if survey.problems:
        return check(
            "driver", "warning" if found else "failed", " ".join([*survey.problems, found]).strip(), mend
        )
    if not found:
        return check("driver", "warning", "no GPU was found. A buyer needs none.", f"To sell: {mend}")
    return check("driver", "ok", f"{found}, driver {survey.cards[0].driver or 'of the kernel'}.")


async def _proofs(offers: Sequence[OfferJson], survey: Survey) -> CheckJson:
    """By the node's own finding where it sells, since its environment may not be this terminal's."""
    if offers and "no_proofs" in offers[0]:
        why = next((offer["no_proofs"] for offer in offers if offer["no_proofs"]), None)
    else:
        why = await CardProver().why_not([Target(card.id, card.devices[0]) for card in survey.cards])
    if why:
        mend = "Mend that and run `sell` again, or --verified buyers pass you over and no card is wiped."
        return check("proofs", "warning", why, mend)
    return check("proofs", "ok", "the cards can be proved to buyers, and wiped between them.")


def _owner(survey: Survey) -> Iterator[CheckJson]:
    if not survey.cards:
        return
    if all(card.shows_users for card in survey.cards):
        yield check("owner", "ok", "the driver shows which programs use a card.")
    else:
        mend = "Sell with --hours, or run `gpumarket pause` before you play."
        yield check("owner", "warning", "your own use of a card cannot be seen while a job runs.", mend)
    if why := why_it_may_sleep():
        yield check("sleep", "warning", why, "Turn off automatic suspend in the power settings.")
    else:
        yield check("sleep", "ok", "it can be kept awake during a lease.")


def _clock(status: StatusJson | None) -> CheckJson:
    if status and status["clock_warning"]:
        return check("clock", "failed", status["clock_warning"], _SET_THE_CLOCK)
    if status and status["clock_ahead_ms"] is not None:
        return check(
            "clock", "ok", f"it is within {abs(status['clock_ahead_ms']) // 1000 + 1} s of your peers'."
        )
    with suppress(OSError, subprocess.SubprocessError):
        command = ["timedatectl", "show", "--property=NTPSynchronized", "--value"]
        if subprocess.check_output(command, stderr=subprocess.DEVNULL, timeout=5).strip() == b"yes":
            return check("clock", "ok", "it is set from the network.")
        return check("clock", "warning", "it is not set from the network.", _SET_THE_CLOCK)
    return check("clock", "skipped", "there is no peer to compare it with.")


def _reach(client: Client | None, status: StatusJson | None) -> CheckJson:
    name = "reachability"
    if not (client and status):
        return check(name, "skipped", "the node is not running.")
    if not status["peers"] and status["unreachable"]:
        why = "; ".join(status["unreachable"].values())
        return check(
            name, "failed", f"no peer answers: {why}.", "See that it runs, and that --peer is its address."
        )
    if not status["peers"] and _is_host(status):
        return check(name, "skipped", "no other node is connected yet, so none can try to dial it.")
    if not status["peers"]:
        return check(
            name, "warning", "no peer is connected.", "Join a market with `gpumarket up --join INVITE`."
        )
    if status["route"] == "relay":
        return check(name, "ok", "it cannot be dialled, so buyers reach it through a relay.")
    bad = "failed" if status["offers"] else "warning"
    if not status["addrs"]:
        mend = "Join a market that has a relay, or: gpumarket up --listen /ip4/0.0.0.0/tcp/0"
        return check(name, bad, "it does not listen, so only its own peers can rent from it.", mend)
    if not (answers := client.reach()):
        return check(name, "skipped", "no peer would try to dial it.")
    first = answers[0]
    if not first["reachable"]:
        mend = f"Let TCP port {first['port']} through your firewall, and forward it on your router."
        return check(
            name, bad, f"a peer could not dial it at {first['seen_as']}, port {first['port']}.", mend
        )
    near = (
        ""
        if ipaddress.ip_address(first["seen_as"]).is_global
        else " That peer is on this machine or its LAN."
    )
    return check(name, "ok", f"a peer dialled it at {first['seen_as']}, port {first['port']}.{near}")


def _is_host(status: StatusJson) -> bool:
    """Whether newcomers come in through this node."""
    return bool(status["relaying"] or (status["membership"] and status["membership"]["state"] == "operator"))


async def _entrance(home: Home, client: Client, status: StatusJson) -> AsyncIterator[CheckJson]:
    try:
        entrance = client.entrance() if _is_host(status) else None
        ca_file = Settings.load(home, {}).hub_ca
    except (BadInput, CannotDo):  # Other checks say why, or the node has not been restarted since an upgrade.
        return
    if entrance:
        hub_key = status["hub"]["key"] if status["hub"] else None
        async for each in examine_entrance(entrance["peers"], entrance["hub"], hub_key, ca_file, is_own=True):
            yield each


def _membership(status: StatusJson) -> Iterator[CheckJson]:
    own, name = status["membership"], "membership"
    if own is None or own["state"] == "operator":
        return
    is_member, until = own["state"] == "member", (own["expires_at"] or "")[:10]
    if warning := own.get("warning"):
        mend = (
            "It is renewed once the operator's node is back. If that has moved: gpumarket up --peer ADDRESS"
        )
        yield check(name, "warning" if is_member else "failed", warning, mend)
    elif not is_member:
        why = (
            "the operator has revoked it."
            if own["state"] == "revoked"
            else own["trouble"] or "there is none."
        )
        yield check(
            name, "failed", why, "Ask the operator for an invite, and run `gpumarket up --join INVITE`."
        )
    elif own["trouble"]:
        yield check(
            name, "warning", f"it lasts until {until}, but {own['trouble']}", "The node keeps trying."
        )
    else:
        yield check(name, "ok", f"this node is a member, as {own['name']}.")


def _hub_database(home: Home) -> Iterator[CheckJson]:
    """Of a hub in this home that keeps its books in PostgreSQL."""
    try:
        if where := hub_database.database_of(home, {}):
            with hub_database.ledger_at(home, where) as sql:
                if warnings := hub_database.examine_server(sql):
                    yield check("hub database", "warning", warnings[0], "Set fsync = on in postgresql.conf.")
                else:
                    yield check("hub database", "ok", f"{where.url} holds this hub's books.")
    except (BadInput, CannotDo) as error:
        yield check("hub database", "failed", str(error), "Start it, or: gpumarket hub up --database URL")


async def _hub(home: Home, status: StatusJson | None) -> CheckJson:
    try:
        settings = Settings.load(home, {})
    except BadInput as error:
        return check("hub", "failed", str(error), "Correct that setting.")
    if settings.hub is None:
        return check("hub", "warning", "there is none, so no money moves.", "gpumarket up --hub URL")
    url = status["hub"]["url"] if status and status["hub"] else settings.hub  # The hub may have moved.
    try:
        key, terms = await look_up(url, settings.hub_ca)
    except (BadInput, CannotDo) as error:
        return check("hub", "failed", str(error), "Ask its operator. If it is your own: gpumarket hub up")
    if key != settings.hub_key:
        mend = f"If its operator confirms the change: gpumarket up --hub-key {key}"
        return check("hub", "failed", f"{url} has another key than the one that is pinned.", mend)
    if status and status["hub"] and status["hub"]["last_error"]:
        return check(
            "hub",
            "warning",
            status["hub"]["last_error"],
            "The node keeps trying. If it lasts, ask its operator.",
        )
    return check("hub", "ok", f"the {terms.kind} hub at {url} answers with its pinned key.")
