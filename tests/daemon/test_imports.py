"""What a node has loaded once it is up, which is most of its memory and of the time that it takes to start."""

import json
import subprocess
import sys

from tests.support.daemons import LOOPBACK

SCRIPT = """
import json, sys
from pathlib import Path
from gpumarket.daemon.process import Home, keep_httpx_lean, run_daemon

keep_httpx_lean()
tell = lambda: print(json.dumps([name for name, module in sys.modules.items() if module]), flush=True)
run_daemon(Home(Path(sys.argv[1])), "node", json.loads(sys.argv[2]), tell)
"""
UNUSED = {
    *("numpy", "zeroconf", "aioquic", "dns", "requests", "Crypto", "coincurve", "fastecdsa", "websockets"),
    *("cryptography.x509", "libp2p.kad_dht", "libp2p.peer.persistent", "libp2p.security.tls", "dateutil"),
    *("pydantic.v1", "fastapi.openapi.models", "h2", "segno", "rich", "typer"),
}


def test_a_connected_node_has_loaded_nothing_that_it_seldom_uses_and_loads_that_on_demand(daemon):
    peer, node = daemon("peer").up(), daemon()
    settings = json.dumps({"listen": LOOPBACK, "peers": peer.status["addrs"]})
    command = [sys.executable, "-c", SCRIPT, node.home.path, settings]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            assert not UNUSED.intersection(json.loads(process.stdout.readline()))
            with node.http() as http:
                assert http.get("/v1/status").json()["peers"] == 1
                assert "/v1/status" in http.get("/openapi.json").json()["paths"]
        finally:
            process.kill()
