"""How many running leases a hub on PostgreSQL carries, beside pgbench running the same statements.

Each request is of another seller, at another address, on a new connection, against the default rate limits. The
hub, the server and the callers share the machine."""

import json
import os
import re
import shutil
import socket
import subprocess
import tempfile
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from itertools import count
from pathlib import Path
from statistics import median, quantiles
from typing import Any, NamedTuple
from unittest.mock import patch

import psutil

from gpumarket.client.home import Home
from gpumarket.client.hub_client import HubClient
from gpumarket.daemon.backups import audit_home
from gpumarket.daemon.clock import SystemClock
from gpumarket.daemon.keyfiles import load_identity
from gpumarket.daemon.launch import Launch
from gpumarket.hub.books import Books
from gpumarket.hub.hub import Hub
from gpumarket.hub.postgres.connection import Connection, Statement, translated
from gpumarket.hub.postgres.database import Postgres
from gpumarket.hub.postgres.url import DatabaseUrl
from gpumarket.lease.agreement import Agreement
from gpumarket.lease.end import End, Reason
from gpumarket.lease.hub.hub_record import HubTerms
from gpumarket.lease.hub.pace import PACES_BETWEEN_CHECKS
from gpumarket.ports.hub import Call
from gpumarket.records.keys import Identity
from sim.bench.redemption import claim_for, party, signed_lease
from sim.evidence import Json
from sim.postgres import Server, running

_REDEEM_EVERY_S, _LASTS_S = 300, 3600
_REDEMPTIONS = _LASTS_S // _REDEEM_EVERY_S
_REQUESTS = _REDEMPTIONS + 2  # Of one lease, with its hold and its end.
# Meanwhile its seller asks for the hub's record at fixed times, and checks its books a third more often.
_CHECKS = _REDEMPTIONS / PACES_BETWEEN_CHECKS * (1 + 4 / 3)
_LEASES_OF_A_BUYER = 10
_FEE_BPS = 250
_CALLERS = 8
_STEP_MS = 1000
_FILLER = 10**9  # Its rows are numbered from here.


class _Request(NamedTuple):
    data: bytes
    wanted: bytes  # In its answer.


class _Lease(NamedTuple):
    number: int
    buyer: Identity
    agreement: Agreement


class _Sellers:
    """Writes their requests ahead. Leases take turns, so none is in a cache of the hub when its turn comes."""

    def __init__(self, hub: str, buyers: int) -> None:
        self._buyers = buyers
        self._hub = hub
        self._numbers = count()
        self.running: deque[_Lease] = deque()
        self.paid_ms: dict[int, int] = {}

    def hold(self) -> _Request:
        number = next(self._numbers)
        self.running.append(lease := _Lease(number, *signed_lease(number, self._hub, number % self._buyers)))
        return _request("/holds", lease, lease.agreement.record.to_json(), b'"closed":false')

    def claim(self) -> tuple[_Lease, Json]:
        lease = self.running.popleft()
        self.paid_ms[lease.number] = total_ms = self.paid_ms.get(lease.number, 0) + _STEP_MS
        return lease, claim_for(lease.buyer, lease.agreement, total_ms)

    def redemption(self) -> _Request:
        lease, claim = self.claim()
        self.running.append(lease)
        return _request("/vouchers", lease, [claim], b'"status":"accepted"')

    def end(self) -> _Request:
        lease, claim = self.claim()
        end = End.write(party("seller", lease.number), lease.agreement, Reason.RELEASED, claim["servedMs"], 0)
        return _request("/vouchers", lease, [{**claim, "end": end.record.to_json()}], b'"closed":true')

    def check(self) -> _Request:
        """Of the hub's books, which each seller makes now and then."""
        self.running.rotate(-1)
        lease = self.running[0]
        question = {"payee": lease.agreement.seller, "leases": [lease.agreement.id]}
        return _request("/earnings", lease, question, lease.agreement.id.encode())

    def mix(self, lives: int) -> list[_Request]:
        life = (self.hold, *_REDEMPTIONS * [self.redemption], self.end)
        return [write() for _ in range(lives) for write in life]


def measure_hub_capacity(leases: int, signed: int) -> Json:
    """Of so many running leases, `signed` are real and take turns. The rest are copies of one's rows."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gpumarket-bench-")))
        server = stack.enter_context(running(is_durable=True))
        url, home = server.new_database(), Home(folder / "first")
        first = _start(stack, home, url)
        sql = stack.enter_context(closing(Postgres(DatabaseUrl.read(url))))
        own = Hub(Books(sql, load_identity(home.path / "hub.key"), SystemClock(), HubTerms(fee_bps=_FEE_BPS)))
        buyers, lives = signed // _LEASES_OF_A_BUYER, signed // _REQUESTS
        sellers = _Sellers(own.books.key, buyers)
        for buyer in (party("buyer", number).key for number in range(buyers)):
            own.passes.credit(buyer, 10**9, buyer)

        def timed(requests: list[_Request], hubs: Sequence[_Process] = (first,), per_s: float = 0) -> Json:
            return _timed(server, hubs, requests, per_s)

        found = {"holds": timed([sellers.hold() for _ in range(signed)])}
        # A lease's first adds rows, and the rest change them.
        timed([sellers.redemption() for _ in range(signed)])
        script = _pgbench_script(own, sellers, leases - signed)
        _fill(sql, leases - signed)
        aim_per_s = leases * _REQUESTS / _LASTS_S
        found["redemptions"] = timed([sellers.redemption() for _ in range(signed)])
        found["pgbench"] = _pgbench(server, sql.where, script, folder, signed)
        found["checks"] = timed([sellers.check() for _ in range(signed)])
        found["mix"] = timed(sellers.mix(lives))
        found["mix_at_the_aim"] = timed(sellers.mix(lives), per_s=max(50, aim_per_s))
        (other := Home(folder / "second")).create()
        shutil.copy(home.path / "hub.key", other.path)
        found["mix_two_processes"] = timed(sellers.mix(lives), (first, _start(stack, other, url)))
        _unfill(sql)
        books = audit_home(home)
        assert not books.problems and books.totals["redeemed"] == sum(sellers.paid_ms.values()), (
            books.problems
        )
    life_s = _REQUESTS / found["mix"]["per_s"]  # Of the hub's time, for one lease.
    return {
        "leases": leases,
        "aim_per_s": round(aim_per_s),
        **{f"{name}_{figure}": value for name, figures in found.items() for figure, value in figures.items()},
        "share_of_pgbench": round(found["redemptions"]["per_s"] / found["pgbench"]["per_s"], 2),
        "leases_of_a_process": int(_LASTS_S / life_s),
        "leases_of_a_process_with_checks": int(_LASTS_S / (life_s + _CHECKS / found["checks"]["per_s"])),
        "leases_of_the_database": int(_LASTS_S / _REQUESTS * found["pgbench"]["per_s"]),
    }


class _Process(NamedTuple):
    port: int
    process: psutil.Process


def _start(stack: ExitStack, home: Home, url: str) -> _Process:
    launch = Launch(home, {"fee_bps": _FEE_BPS, "database": url}, "hub", tethered=True)
    stack.callback(launch.stop)
    launch.wait_until_ready()
    with closing(HubClient.of(home)) as operator:
        return _Process(int(operator.status()["url"].rpartition(":")[2]), psutil.Process(launch.process.pid))


def _request(path: str, lease: _Lease, value: object, wanted: bytes) -> _Request:
    body, address = json.dumps(value), ".".join(map(str, (10, *lease.number.to_bytes(3))))
    head = f"POST {path} HTTP/1.1\r\nhost: hub\r\nx-forwarded-for: {address}\r\nconnection: close\r\n"
    return _Request(f"{head}content-length: {len(body)}\r\n\r\n{body}".encode(), wanted)


def _timed(server: Server, hubs: Sequence[_Process], requests: list[_Request], per_s: float) -> Json:
    """As fast as they are answered, or else at a fixed rate, and then each is timed from when it was due."""

    def send(at: int) -> float:
        due = began + at / per_s if per_s else time.perf_counter()
        time.sleep(max(0, due - time.perf_counter()))
        with socket.socket() as line:
            line.connect(("127.0.0.1", hubs[at % len(hubs)].port))
            line.sendall(requests[at].data)
            answer = b"".join(iter(lambda: line.recv(65_536), b""))
        assert requests[at].wanted in answer, answer
        return time.perf_counter() - due

    hub_s, database_s = _cpu_meter(lambda: [hub.process for hub in hubs]), _cpu_meter(server.processes)
    with ThreadPoolExecutor(min(_CALLERS, len(requests) // _REQUESTS + 1)) as callers:
        began = time.perf_counter()
        took_s = [*callers.map(send, range(len(requests)))]
    found = {
        "per_s": round(len(requests) / (time.perf_counter() - began)),
        "hub_cpu_ms": round(1000 * hub_s() / len(requests), 2),
        "database_cpu_ms": round(1000 * database_s() / len(requests), 2),
    }
    waits = {"median_ms": median(took_s), "p99_ms": quantiles(took_s, n=100, method="inclusive")[-1]}
    return found | {name: round(1000 * wait_s, 1) for name, wait_s in waits.items() if per_s}


def _cpu_meter(processes: Callable[[], list[psutil.Process]]) -> Callable[[], float]:
    def used_s() -> float:
        total = 0.0
        for process in processes():
            with suppress(psutil.NoSuchProcess):
                total += sum(process.cpu_times()[:4])
        return total

    before_s = used_s()
    return lambda: used_s() - before_s


def _filler_keys(number: str) -> dict[str, str]:
    """SQL for the id and the parties of the copy with this number. They are scattered, as real ones are."""
    of = {"lease": number, "seller": f"-{number}", "buyer": f"{number} / {_LEASES_OF_A_BUYER}"}
    return {name: f"'filler-' || md5(({n})::text) || md5('')" for name, n in of.items()}


def _fill(sql: Postgres, copies: int) -> None:
    """With copies of the first lease's rows."""
    lease, seller, buyer = _filler_keys("n").values()
    each = f"generate_series({_FILLER}, {_FILLER + copies - 1}) AS n"
    same = ", ".join(f'"{name}"' for name in sql.row("SELECT * FROM holds LIMIT 1").keys()[3:])

    def account(owner: str, pocket: str) -> str:
        return f"(SELECT number FROM accounts WHERE owner = {owner} AND pocket = '{pocket}')"

    held = account(buyer, "held")
    ends = {
        "hold": (account(buyer, "free"), held),
        "rent": (held, account(seller, "free")),
        "fee": (held, "target"),
    }
    with sql.atomic():
        for statement in (
            f"INSERT INTO leases SELECT n, {lease}, record FROM leases, {each} WHERE number = 1",
            f"INSERT INTO holds SELECT n, {buyer}, {seller}, {same} FROM holds, {each} WHERE number = 1",
            f"INSERT INTO accounts (owner, pocket) SELECT {seller}, 'free' FROM {each}",
            f"INSERT INTO accounts (owner, pocket, balance) SELECT DISTINCT {buyer}, pocket, {10**12} "
            f"FROM {each}, unnest(ARRAY['free', 'held']) AS pocket",
            "ALTER TABLE transfers DISABLE TRIGGER transfers_post",
            *(
                "INSERT INTO transfers (at_ms, day, why, subject, source, target, amount) "
                f"SELECT at_ms, day, why, n, {source}, {target}, amount FROM {each}, "
                f"(SELECT * FROM transfers WHERE subject = 1 AND why = '{why}' LIMIT 1) AS first"
                for why, (source, target) in ends.items()
            ),
            "ALTER TABLE transfers ENABLE TRIGGER transfers_post",
            "ANALYZE leases, holds, accounts, transfers",
        ):
            sql.write(statement)


def _unfill(sql: Postgres) -> None:
    """So that the audit sees only the real leases. The fees' balance is what their transfers add up to."""
    with sql.atomic():
        sql.gather_fees()
        for statement in (
            "ALTER TABLE transfers DISABLE TRIGGER transfers_never_go",
            f"DELETE FROM transfers WHERE subject >= {_FILLER}",
            f"DELETE FROM holds WHERE number >= {_FILLER}",
            f"DELETE FROM leases WHERE number >= {_FILLER}",
            "DELETE FROM accounts WHERE owner LIKE 'filler-%'",
            "UPDATE accounts SET balance = (SELECT sum(amount) FROM transfers WHERE why = 'fee') WHERE pocket = 'fees'",
        ):
            sql.write(statement)


def _pgbench_script(hub: Hub, sellers: _Sellers, copies: int) -> str:
    """What the ledger sends for one redemption, round trip by round trip, but about one of the copies."""
    (lease, claim), send = sellers.claim(), Connection.send
    sellers.running.append(lease)
    trips: list[Sequence[Statement]] = []

    def recording(connection: Connection, statements: Sequence[Statement], **how: Any) -> object:
        trips.append(statements)
        return send(connection, statements, **how)

    number = hub.books.sql.value("SELECT number FROM leases WHERE id = ?", [lease.agreement.id])
    with patch.object(Connection, "send", recording):
        hub.answer(Call.REDEEM, [claim])
    keys, agreement = _filler_keys("CAST(:n AS bigint)"), lease.agreement
    instead = {agreement.id: keys["lease"], agreement.buyer: keys["buyer"], agreement.seller: keys["seller"]}
    instead[json.dumps([agreement.id])] = f"json_build_array({keys['lease']})"

    def literal(statement: str, place: int, value: object) -> str:
        if "pg_advisory" in statement:
            return "ARRAY[CAST(:buyer AS integer), CAST(:seller AS integer)]"
        if (
            value == number
            and re.search(rf"number = \${place}\b|transfers", statement)
            and not isinstance(value, bool)
        ):
            return ":n"
        if isinstance(value, str):
            return f"({instead[value]})" if value in instead else "'" + value.replace(":", ";") + "'"
        return "NULL" if value is None else f"'{value}'"

    lines = [f"\\set n random({_FILLER}, {_FILLER + copies - 1})"]
    lines += [f"\\set buyer :n / {_LEASES_OF_A_BUYER} % 2048", "\\set seller 2048 + :n % 2048"]
    for trip in trips:
        lines.append("\\startpipeline")
        for statement, values in trip:
            parts = re.split(r"\$\d+", text := translated(statement)[0].decode())
            filled = [literal(text, place, value) for place, value in enumerate(values, 1)]
            lines.append("".join(part + each for part, each in zip(parts, [*filled, ";"], strict=True)))
        lines.append("\\endpipeline")
    return "\n".join(lines) + "\n"


def _pgbench(server: Server, where: DatabaseUrl, script: str, folder: Path, transactions: int) -> Json:
    (path := folder / "redemption.sql").write_text(script)
    each = max(1, transactions // _CALLERS) * 3
    options = (
        "-c search_path=gpumarket_hub -c jit=off -c enable_seqscan=off -c plan_cache_mode=force_generic_plan"
    )
    command = [
        server.programs / "pgbench",
        "-n",
        "-Mprepared",
        f"-c{_CALLERS}",
        f"-t{each}",
        "-f",
        path,
        where.url,
    ]
    database_s = _cpu_meter(server.processes)
    done = subprocess.run(
        [*map(str, command)],
        capture_output=True,
        text=True,
        env={**os.environ, "PGPASSWORD": where.password or "", "PGOPTIONS": options},
    )
    assert done.returncode == 0, done.stderr
    per_s = float(re.findall(r"tps = ([0-9.]+)", done.stdout)[0])
    return {"per_s": round(per_s), "database_cpu_ms": round(1000 * database_s() / (each * _CALLERS), 2)}
