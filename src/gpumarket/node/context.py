"""The ports and settings that a node is built from. The wiring hands each part what that uses."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

import trio

from gpumarket.jobs.trees.store import TreeStore
from gpumarket.market.book import MAX_ASKS
from gpumarket.market.interest import EVERYTHING, Interest
from gpumarket.node.buyer_jobs.snapshots import ExportImage
from gpumarket.node.core.faults import Faults
from gpumarket.node.pools.batch import InThread
from gpumarket.node.pools.endpoint import Listen
from gpumarket.ports.clock import Clock
from gpumarket.ports.hub import GrantCredit, HubConnection
from gpumarket.ports.machine import Sandbox
from gpumarket.ports.network import Network
from gpumarket.ports.power import PowerControl
from gpumarket.ports.prover import Prover
from gpumarket.ports.rig import Rig
from gpumarket.ports.settlement import Hook
from gpumarket.proof.plan import Scale, full_size
from gpumarket.records.keys import Identity
from gpumarket.records.signatures import Check, check_here
from gpumarket.store.store import Store
from gpumarket.web.listening import listen_at

LARGE_MARKET = 500


@dataclass(frozen=True)
class Context:
    identity: Identity
    market: str
    clock: Clock
    random: Random
    network: Network
    store: Store
    hooks: Mapping[str, Hook] = field(default_factory=dict)
    ask_ttl_ms: int = 180_000
    hub: HubConnection | None = None
    sandbox: Sandbox | None = None
    job_folder: Path = Path("jobs")  # For the logs and checkpoints of the jobs that it orders.
    rig: Rig | None = None
    operator: str | None = None  # Of a private market.
    invite_code: str | None = None
    grant: GrantCredit | None = None
    large_market: float = LARGE_MARKET  # From this many asks on, a node that only sells stops following them.
    counts: Counter[str] = field(default_factory=Counter)  # What was dropped, and why. Peers choose no key.
    max_asks: int = MAX_ASKS  # In its book.
    max_idle_leases: int = 10_000  # That ended unpaid, of each kind: bought, sold with a debt, sold without.
    faults: Faults = field(default_factory=Faults)
    interest: Interest = EVERYTHING
    takes_short: bool = True  # Some of the simulator's nodes take only whole asks, as those of 0.1.0 do.
    check: Check = check_here  # The signatures of asks.
    trees: TreeStore | None = None  # Of the jobs that it orders. By default, beside `job_folder`.
    export_image: ExportImage | None = None
    data_cache_mb: int = 0  # That its sandbox keeps for buyers.
    listen: Listen = listen_at  # For its endpoints.
    power: PowerControl | None = None
    in_thread: InThread = trio.to_thread.run_sync
    prover: Prover | None = None
    proof_scale: Scale = full_size  # Of the challenges that it makes. The simulator computes miniatures.

    @property
    def staged_folder(self) -> Path:
        """For the files of callers that share no disk with the node."""
        return self.job_folder.parent.absolute() / "staged"

    @property
    def is_private(self) -> bool:
        return self.operator is not None
