"""What a node has loaded once it is up, which is most of its memory and of the time that it takes to start."""

import json
import subprocess
import sys

from tests.support.daemons import LOOPBACK

SCRIPT = """
import json, sys
from pathlib import Path
from gpumarket.daemon.process import Home, keep_httpx_lean, run_daemon
from gpumarket.lazy_imports import _Deferred

keep_httpx_lean()

def tell():
    loaded = {name: module for name, module in sys.modules.items() if module}
    # libp2p's packages also pass on the ids of its unused protocols, for a host that is never made.
    takers = (it for name, it in loaded.items() if not (name.startswith("libp2p") and hasattr(it, "__path__")))
    taken = [each for module in takers for each in vars(module).values() if type(each) is _Deferred]
    real = [(each._name, each._load()) for each in taken]
    is_error = lambda it: isinstance(it, type) and issubclass(it, BaseException)
    unfit = [name for name, it in real if is_error(it) or not (callable(it) or type(it) is type(sys))]
    print(json.dumps({"loaded": [*loaded], "unfit": unfit}), flush=True)

run_daemon(Home(Path(sys.argv[1])), "node", json.loads(sys.argv[2]), tell)
"""
UNUSED = {
    *("numpy", "zeroconf", "aioquic", "dns", "requests", "Crypto", "coincurve", "fastecdsa", "websockets"),
    *("cryptography.x509", "libp2p.kad_dht", "libp2p.peer.persistent", "libp2p.security.tls", "dateutil"),
    *("pydantic.v1", "fastapi.openapi.models", "h2", "segno", "rich", "typer", "click"),
    *("httpx", "pathspec", "pyfastcdc", "jeepney", "prometheus_client"),
}


def test_a_connected_node_loads_what_it_seldom_uses_only_on_demand(daemon):
    peer, node = daemon("peer").up(), daemon()
    settings = json.dumps({"listen": LOOPBACK, "peers": peer.status["addrs"]})
    command = [sys.executable, "-c", SCRIPT, node.home.path, settings]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            told = json.loads(process.stdout.readline())
            assert not UNUSED.intersection(told["loaded"])
            assert not told["unfit"], "a constant or an exception is taken from a deferred module"
            with node.http() as http:
                assert http.get("/v1/status").json()["peers"] == 1
                assert "gpumarket_peers 1.0" in http.get("/metrics").text
                assert "/v1/status" in http.get("/openapi.json").json()["paths"]
        finally:
            process.kill()
