"""Redemptions a second at a real hub, beside a bare handler, taking turns so that both meet the same noise."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from pathlib import Path
from statistics import median

from gpumarket.client.home import Home
from gpumarket.client.hub_client import HubClient
from gpumarket.daemon.backups import audit_home
from gpumarket.daemon.launch import Launch
from gpumarket.lease.agreement import Agreement, Limits
from gpumarket.lease.voucher import Voucher
from gpumarket.market.ask import write_ask
from gpumarket.market.offers.pricing import Size
from gpumarket.market.search.index import Match
from gpumarket.records.jsontext import dump_json
from gpumarket.records.keys import Identity
from sim.evidence import Json
from sim.market import offer

_STEP_MS = 1000
_BATCH = 50


def measure_redemption(leases: int, rounds: int) -> Json:
    """In each round every lease redeems one voucher alone, as a seller's node sends it, and one in a list."""
    with ExitStack() as stack:
        home = Home(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gpumarket-bench-"))))
        launch = Launch(home, {"fee_bps": 250, "rate_limit": 1_000_000}, "hub", tethered=True)
        stack.callback(launch.stop)
        command = [sys.executable, "-m", "sim.bench.bare_handler", str(home.path / "bare.db")]
        bare = stack.enter_context(
            subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=Path(__file__).parents[2])
        )
        stack.callback(bare.kill)
        launch.wait_until_ready()
        assert bare.stdout
        operator, bare_url = stack.enter_context(closing(HubClient.of(home))), bare.stdout.readline().strip()
        hub = operator.status()
        held = [signed_lease(number, hub["key"]) for number in range(leases)]
        for buyer, _ in held:
            operator.credit(buyer.key, "100.000000", buyer.key)
        _rate(hub["url"], "/holds", [lease.record.to_json() for _, lease in held], b"coversUsd")
        rates: dict[str, list[float]] = {"bare": [], "single": [], "batched": []}
        for turn in range(rounds):
            single, listed = ([claim_for(*pair, (2 * turn + n) * _STEP_MS) for pair in held] for n in (1, 2))
            signed = [_bare(buyer, claim) for (buyer, _), claim in zip(held, single, strict=True)]
            batches = [listed[at : at + _BATCH] for at in range(0, leases, _BATCH)]
            rates["bare"].append(_rate(bare_url, "/vouchers", signed))
            rates["single"].append(_rate(hub["url"], "/vouchers", [[claim] for claim in single]))
            rates["batched"].append(_rate(hub["url"], "/vouchers", batches) * leases / len(batches))
        books = audit_home(home)
        assert not books.problems and books.totals["redeemed"] == leases * rounds * 2 * _STEP_MS
    return {
        "redemptions": 2 * leases * rounds,
        **{f"{name}_per_s": round(median(found)) for name, found in rates.items()},
        "ratio": round(
            median(ours / bare for ours, bare in zip(rates["single"], rates["bare"], strict=True)), 2
        ),
    }


def party(role: str, number: int) -> Identity:
    return Identity(f"{role} {number}".encode().ljust(32))


def signed_lease(number: int, hub: str, buyer: int | None = None) -> tuple[Identity, Agreement]:
    """A micro-dollar a millisecond. It is dated five minutes back, so that its vouchers' time has passed."""
    payer, seller = party("buyer", number if buyer is None else buyer), party("seller", number)
    then_ms, text = time.time_ns() // 10**6 - 300_000, dump_json(offer(usd="3.6"))
    ask = write_ask(
        seller,
        market="bench",
        offer_text=text,
        free=Size(1),
        seq=1,
        now_ms=then_ms,
        expires_ms=then_ms + 1,
        addrs=[],
    )
    assert ask.offer
    lease = Agreement.propose(payer, Match(3_600_000, Size(1), ask), Limits(), then_ms, "n", hub)
    return payer, Agreement.read(lease.record.signed_by(seller))


def claim_for(buyer: Identity, lease: Agreement, total_ms: int) -> Json:
    return {"voucher": Voucher.write(buyer, lease, total_ms, total_ms).record.to_json(), "servedMs": total_ms}


def _bare(buyer: Identity, claim: Json) -> Json:
    text = json.dumps({**claim["voucher"], "sigs": []})
    return {"key": buyer.key, "text": text, "sig": buyer.sign(text.encode()).hex()}


def _rate(url: str, path: str, values: Sequence[object], wanted: bytes = b'"status":"accepted"') -> float:
    """Requests a second, one after another on one connection."""
    bodies = [json.dumps(value).encode() for value in values]
    with closing(HTTPConnection(url.removeprefix("http://"))) as connection:
        connection.connect()
        began = time.perf_counter()
        for body in bodies:
            connection.request("POST", path, body)
            answer = connection.getresponse().read()
            assert wanted in answer, answer
        return len(bodies) / (time.perf_counter() - began)
