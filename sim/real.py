"""One real daemon in a swarm, with what the observer can learn of it from outside."""

import json
import signal
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime

from gpumarket.client.client import Client
from gpumarket.client.home import Home
from gpumarket.daemon.launch import Launch
from gpumarket.records.jsontext import dump_json
from gpumarket.schema.market import LeaseJson
from sim.evidence import LEDGER_QUERY, Evidence, Listed, Look


class RealNode:
    """Many threads use it, so everything that touches the evidence holds `lock`."""

    def __init__(self, home: Home, peers: list[str], evidence: Evidence, lock: threading.RLock) -> None:
        self.home = home
        self.lives = 1
        self._evidence = evidence
        self._lock = lock
        self._rows: dict[str, tuple[object, ...]] = {}
        settings = {"market": "swarm", "listen": "/ip4/127.0.0.1/tcp/0", "peers": peers, "ask_ttl": "20s"}
        hook = {"hook": "sh -c 'cat >> events.jsonl'", "hook_folder": str(home.path)}
        self._launch = Launch(home, settings | hook, tethered=True)

    def wait_until_ready(self) -> None:
        self._launch.wait_until_ready()
        self.client = Client.of(self.home)
        status = self.client.status()
        self.key, self.addrs = status["key"], status["addrs"]
        self._evidence.names[self.key] = self.home.path.name
        self._evidence.hooked.add(self.key)

    def stop(self) -> None:
        self._launch.process.send_signal(signal.SIGCONT)
        self._launch.stop()

    def kill_for(self, duration_s: float) -> None:
        with self._trouble("down", "is killed with -9"):
            self.note_if_dead()
            self._launch.process.kill()
            self._launch.stop()
            time.sleep(duration_s)
        with self._trouble("starting", "starts again"):
            self.lives += 1
            self._launch = Launch(self.home, {}, tethered=True)
            self._launch.wait_until_ready()
            self.client = Client.of(self.home)

    def freeze_for(self, duration_s: float) -> None:
        with self._trouble("asleep", "gets SIGSTOP"):
            self._launch.process.send_signal(signal.SIGSTOP)
            time.sleep(duration_s)
            self._launch.process.send_signal(signal.SIGCONT)

    def note_if_dead(self) -> None:
        log = self.home.log_file().read_text(errors="replace")
        if self._launch.process.poll() is not None or "Traceback" in log:
            self._evidence.failures.append((self._evidence.now_ms(), self.key, log[-2000:]))

    def told(self, lease: LeaseJson) -> None:
        """Hold the node to what it told its user."""
        with self._lock:
            self.read_ledger()
            signed_ms = lease["voucher"]["ms"] if lease["voucher"] else 0
            self._evidence.claim(self.key, lease["id"], 0, signed_ms, lease["state"] == "ended")

    def read_ledger(self) -> None:
        with self._lock:
            rows = self._query(LEDGER_QUERY)
            # Leases that ended come first, since they may have handed their cards to others since the last look.
            for row in sorted(rows, key=lambda row: row["state"] != "ended"):
                if self._rows.get(row["id"]) != tuple(row):
                    self._evidence.see(self.key, row)
            gone, self._rows = self._rows, {row["id"]: tuple(row) for row in rows}
            self._evidence.erased.update((self.key, lease) for lease in gone if lease not in self._rows)

    def has_events_waiting(self) -> bool:
        return bool(self._query("SELECT 1 FROM outbox LIMIT 1"))

    def read_events(self) -> None:
        path = self.home.path / "events.jsonl"
        lines = path.read_text().splitlines() if path.exists() else []
        self._evidence.deliveries += [(self.key, json.loads(line)) for line in lines]

    def look(self) -> Look | None:
        """None if it restarted meanwhile, since a look belongs to one life."""
        life, its_clock_ms = self.lives, time.time_ns() // 10**6
        asks = {
            (row["seller"] or "", row["offer"]["id"]): Listed(
                row["seq"] or 0,
                round(datetime.fromisoformat(row["expires_at"] or "").timestamp() * 1000),
                row["free"] or 0,
                dump_json(row["offer"]),
            )
            for row in self.client.search({})
        }
        return (
            Look(self._evidence.now_ms(), self.key, life, its_clock_ms, asks) if life == self.lives else None
        )

    def _query(self, statement: str) -> list[sqlite3.Row]:
        # A process that is frozen in the middle of a commit may hold a lock. It then has nothing new to show.
        with closing(
            sqlite3.connect(f"{(self.home.path / 'node.db').as_uri()}?mode=ro", uri=True, timeout=0.05)
        ) as db:
            db.row_factory = sqlite3.Row
            return db.execute(statement).fetchall()

    @contextmanager
    def _trouble(self, kind: str, text: str) -> Iterator[None]:
        with self._lock:
            self._evidence.tell(self.key, text)
            trouble = self._evidence.trouble(self.key, kind)
        yield
        trouble.end_ms = self._evidence.now_ms()
