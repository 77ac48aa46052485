"""Moves a private market to another machine, with its keys, so that every membership holds."""

import time
from contextlib import ExitStack, closing
from dataclasses import replace

from gpumarket.client.client import Client
from gpumarket.client.home import Daemon, Home, write_private
from gpumarket.daemon import service
from gpumarket.daemon.backups import back_up, is_anothers, mark_as_backup
from gpumarket.daemon.home_check import has_database, is_lost, moved_key, require_unmoved
from gpumarket.daemon.hosting import Place, multiaddr_of, port_of, read_host, restart
from gpumarket.daemon.launch import stop_daemon
from gpumarket.daemon.lock import holder, holding
from gpumarket.daemon.settings import Settings
from gpumarket.net.addresses import read_announced
from gpumarket.records.errors import BadInput, CannotDo, within

_DAEMONS: tuple[Daemon, ...] = ("node", "hub")
_PLAN = "moving-to"  # A file with the address that was announced ahead.
_RECONNECT_WITHIN_S = 30  # A node dials a lost peer at least every 15 s.
_LEARNT_WITHIN_S = 1  # Of a connection's start, a member has asked for this node's addresses.


def require_movable(home: Home, target: Home | None) -> None:
    require_unmoved(home, "node")
    if is_lost(home.path / "node.key") or not Settings.load(home, {}).private:
        raise CannotDo("not_operator", f"{home.path} is not the home of a private market's operator.")
    if target and target.path.exists() and (not target.path.is_dir() or any(target.path.iterdir())):
        raise CannotDo("exists", f"{target.path} is not empty. Name a new folder.")


def announce(home: Home, host: str, port: int | None) -> list[str]:
    """Has the node give out a second address, which members remember and dial when they lose the first.

    Returns the members that have not connected since."""
    node = Settings.load(home, {})
    with within("--to"):
        later = multiaddr_of(read_host(host), port or port_of(node) or 0)
    with closing(Client.of(home)) as client:
        present = [each for each in node.announce if each != _planned(home)]
        present = present or [each.partition("/p2p/")[0] for each in client.entrance()["peers"][:1]]
        awaited = {each["name"] for each in client.members() if each["online"]}
    if restart(home, "node", {"announce": [*dict.fromkeys([*present, later])]}, node.written, []):
        for unit in service.installed_units():
            if unit.path == service.unit_path(home, "node"):
                stop_daemon(home, "node")
                service.restart(unit)
    write_private(home.path / _PLAN, later.encode())
    deadline = time.monotonic() + _RECONNECT_WITHIN_S
    with closing(Client.of(home)) as client:
        while True:
            absent = [
                each["name"] for each in client.members() if each["state"] == "member" and not each["online"]
            ]
            time.sleep(_LEARNT_WITHIN_S)
            if awaited.isdisjoint(absent) or time.monotonic() > deadline:
                return absent


def hand_over(home: Home, target: Home) -> None:
    """Stops the market and copies it. Its keys here are then renamed, since two hubs would pay one balance twice."""
    target.create()
    service.uninstall(home)
    daemons = _daemons_in(home)
    with ExitStack() as locks:
        for daemon in daemons:
            if holder(home.path, daemon):
                stop_daemon(home, daemon)
            locks.enter_context(holding(home.path, daemon))
        for daemon in daemons:
            back_up(home, daemon, target, is_final=True)
        if planned := _planned(home):
            write_private(target.path / _PLAN, planned.encode())
        for daemon in daemons:
            (home.path / f"{daemon}.key").rename(moved_key(home, daemon))


def take_over(home: Home, source: Home, place: Place) -> Place:
    """Returns the place with the address that was announced ahead, unless it has one.

    What the home has of this market already is newer, and stays."""
    if "node" not in (daemons := _daemons_in(source)) or not Settings.load(source, {}).private:
        raise BadInput(f"--from: {source.path} holds no market. Name the folder that `market move` made.")
    for daemon in daemons:
        # A home that the market has left has old books, and no key.
        is_stale = is_lost(home.path / f"{daemon}.key") and has_database(home, daemon)
        if is_stale or is_anothers(source, home, daemon):
            raise CannotDo("exists", f"{home.path} holds another {daemon}. Give a new --home.")
    for daemon in daemons:
        if not has_database(home, daemon):
            back_up(source, daemon, home, is_final=True)
            mark_as_backup(source, daemon)
    # Once the market has started here, that address is its first.
    if place.host or (planned := _planned(source)) not in Settings.load(home, {}).announce[1:]:
        return place
    later = read_announced(planned)
    return replace(place, host=later.host, port=place.port or later.port)


def _planned(home: Home) -> str:
    return path.read_text(encoding="utf-8") if (path := home.path / _PLAN).exists() else ""


def _daemons_in(home: Home) -> list[Daemon]:
    return [daemon for daemon in _DAEMONS if has_database(home, daemon)]
