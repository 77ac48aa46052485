"""Keeps what this release writes, for later ones to open: `python -m tests.releases.keep`, as in CONTRIBUTING.md.

Real daemons trade, and are killed during a lease. The buyer's home also holds the hub and runs a private market.
"""

import hashlib
import json
import shutil
import sqlite3
import sys
import tempfile
from contextlib import ExitStack, closing
from importlib.metadata import version
from pathlib import Path

import httpx
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from gpumarket.market.ask import read_ask
from gpumarket.market.refresh import shortened
from gpumarket.records.packing import pack
from sim.market import offer
from sim.stand_ins import stand_ins, what_is_missing
from tests.support.daemons import Daemon, wait_for
from tests.support.provers import modest, on_the_processor

RELEASES = Path(__file__).parent

# The routes whose answers are kept, each with the fields that depend on the day or the machine.
_LEASE = ("cards", "cards_age_s")
ROUTES = {
    "buyer": {
        "leases": _LEASE,
        "bids": (),
        "jobs": ("results", "checkpoint", "times_ms"),
        "volumes": (),
        "batches": (),
        "endpoints": (),
        "invites": ("state", "invite", "link", "app_link", "peers", "hub"),
        "tokens": (),
        "members": (
            *("cards", "cards_on_sale", "gpus", "online", "last_seen_at"),
            *("held_usd", "balance_usd", "earned_usd", "spent_usd"),
        ),
        "blocks": (),
        "budget": ("spent_usd",),
    },
    "seller": {"leases": _LEASE, "offers": ("free", "on_sale")},
}
_FOLDERS = ("trees", "jobs", "batches")
_PLACE = "/home/user"  # Stands for the temporary folder.


def write_keys(home):
    """They follow from the folder's name, so that no private key is committed."""
    home.mkdir(exist_ok=True)
    for name in ("node.key", "hub.key"):
        key = Ed25519PrivateKey.from_private_bytes(hashlib.sha256(f"{home.name}/{name}".encode()).digest())
        (home / name).write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))


def restore(kept, home):
    write_keys(home)
    shutil.copytree(kept, home, dirs_exist_ok=True)
    for path in [*home.rglob("*.sql")]:
        with closing(sqlite3.connect(path.with_suffix(".db"))) as database:
            database.executescript(path.read_text())
        path.unlink()


def _work(buyer, image):
    """A volume, a checkpoint, a log, a batch, an endpoint, a proof and a group's bid."""
    (folder := buyer.home.path.with_name("project")).mkdir()
    (folder / "items.txt").write_text("one\ntwo\n")
    script = "cp items.txt /work; ln -s items.txt /work/link; echo 7 > /checkpoint/step; echo saved; exit 3"
    job = ("--image", image, "--in", folder)
    buyer.run("run", *job, "--volume", "work:/work", "--", "sh", "-c", script, code=3)
    buyer.run(
        "map", *job, "--each", folder / "items.txt", "--out", folder.with_name("done"), "--", "echo", "{}"
    )
    buyer.run("serve", "--name", "web", "--image", image, "--port", 80, "--", "httpd", "-f")
    buyer.run("unserve", "web")
    wait_for(lambda: buyer.client.search({"jobs": True}))
    buyer.run("release", buyer.json("rent", "--verified")["id"])
    buyer.run("bid", "--gpu", "B200", "--nodes", 2, "--max-latency", "50ms", "--image", image, "--", "true")


def _trade(buyer, seller, banned, rig):
    hub = buyer.hub_up("--fee-bps", 250, "--name", "kept").hub["url"]
    # The hook fails, so that its events wait. The seller does not listen, so that its asks lead to no port.
    buyer.up("--private", "--market", "kept", "--hub", hub, "--hook", "false", cwd="/")
    invite = buyer.json("invite", "gamer", "--credit", 1, "--max-cards", 2)["invite"]
    seller.up("--join", invite, "--ask-ttl", "5m", listen="none")
    buyer.run("hub", "credit", buyer.status["key"], 50, "--ref", "first")
    buyer.run("invite", "absent")
    buyer.run("invite", "friends", "--uses", 3)
    banned.up("--join", buyer.json("invite", "banned")["invite"], listen="none").run("down")
    buyer.run("members", "revoke", "banned")
    buyer.run("block", "ed25519:" + "ab" * 32)
    buyer.run("budget", "--daily", 40)

    def settled():
        return all(
            lease["settled"] and lease["receipt"]
            for node in (buyer, seller)
            for lease in node.client.leases()
        )

    def paid_for(lease_id):
        wait_for(lambda: buyer.client.lease(lease_id)["billed_ms"])
        return lease_id

    often = ("--voucher-every", "500ms")
    seller.sell(modest("3.6"), "--device", rig.devices[0], "--job-disk", "64MB", *often)
    wait_for(lambda: buyer.client.search({"jobs": True}))
    buyer.run("run", "--image", rig.image, "--env", "EPOCHS=3", "--", "sh", "-c", "sleep 1; date > /out/done")
    _work(buyer, rig.image)
    seller.run("unsell")
    seller.run("down")
    seller.env = {}  # What follows must read the same on a machine that can give no proof.
    seller.up(listen="none")
    seller.sell([offer("H100", "2.5", 8), offer("RTX 4090", "0.36")], "--label", "country=de", *often)
    wait_for(lambda: len(buyer.client.search({"gpu": ["H100", "4090"]})) == 2)

    token = buyer.json("token", "create", "agent", "--scope", "buy", "--budget", 20, "--max-cards", 4)[
        "token"
    ]
    buyer.run("release", paid_for(buyer.json("--token", token, "rent", "--gpu", "H100", "--count", 2)["id"]))
    seller.run("release", paid_for(buyer.json("rent", "--gpu", "H100")["id"]))
    buyer.run("bid", "--gpu", "4090", "--for", "1s")
    wait_for(lambda: buyer.json("bids")[0]["finished"] and settled())
    seller.run("wallet", "withdraw")
    buyer.run("cancel", buyer.json("bid", "--gpu", "B200")["id"])
    buyer.run("bid", "--gpu", "H100", "--max-price", "0.25", "--budget", 10, "--priority", 3, "--keep")
    live = paid_for(buyer.json("rent", "--gpu", "4090", "--budget", 5)["id"])
    wait_for(lambda: seller.client.lease(live)["receipt"])
    hub_record = httpx.get(f"{hub}/.well-known/openswarm-hub.json", trust_env=False).json()
    return token, {"invite": invite, "hub": hub_record}


def _answers(node, routes):
    found = {}
    with node.http() as http:
        for route, passing in routes.items():
            found[route] = answer = http.get(f"/v1/{route}").raise_for_status().json()
            for row in answer if isinstance(answer, list) else [answer]:
                for field in passing:
                    del row[field]
    return found


def _cell(database, query):
    with closing(sqlite3.connect(database)) as connection:
        return json.loads(connection.execute(query).fetchone()[0])


def _copy(home, kept):
    inside = [path for name in _FOLDERS for path in (home / name).rglob("*") if path.is_file()]
    for path in (*home.glob("*.toml"), *home.glob("*.db"), *inside):
        (target := kept / path.relative_to(home)).parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".db":
            target.with_suffix(".sql").write_text(_dump(path).replace(str(home.parent), _PLACE))
        elif not path.suffix.startswith(".db-"):
            shutil.copyfile(path, target)


def _dump(path):
    with closing(sqlite3.connect(path)) as database:
        (number,) = database.execute("PRAGMA user_version").fetchone()
        return "".join(f"{line}\n" for line in (*database.iterdump(), f"PRAGMA user_version = {number};"))


def keep(target):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        rig = stack.enter_context(stand_ins(1))
        nodes = {name: Daemon(folder / name, on_the_processor()) for name in ROUTES}
        for node in nodes.values():
            write_keys(node.home.path)
            stack.callback(node.kill)
        stack.callback((banned := Daemon(folder / "banned")).kill)
        token, wire = _trade(**nodes, banned=banned, rig=rig)
        answers = {name: _answers(node, ROUTES[name]) for name, node in nodes.items()}
        for name, node in nodes.items():
            node.kill()
            _copy(node.home.path, target / name)
        answers |= {"token": token, "audit": nodes["buyer"].json("hub", "audit")}
        wire |= _cell(folder / "seller/node.db", "SELECT json FROM notes WHERE name = 'membership'")
        wire["pass"] = _cell(folder / "buyer/hub.db", "SELECT record FROM passes")
    lease = answers["seller"]["leases"][0]
    wire |= {name: lease[name] for name in ("record", "voucher", "end", "hold", "receipt")}
    ask = pack(lease["record"]["ask"])
    wire |= {"ask": ask.hex(), "refresh": shortened(read_ask(ask)).hex()}
    for name, value in {"answers": answers, "wire": wire}.items():
        (target / f"{name}.json").write_text(json.dumps(value, indent=1).replace(str(folder), _PLACE) + "\n")


if __name__ == "__main__":
    target = RELEASES / version("gpumarket")
    if problem := "that release is kept already" if target.exists() else what_is_missing():
        sys.exit(f"{target}: {problem}.")
    keep(target)
    print(f"Commit {target}.")
