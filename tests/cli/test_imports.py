"""What the everyday commands import, which is most of the time that they take."""

import json
import subprocess
import sys

import pytest

from sim.market import offer

SCRIPT = """
import atexit, json, sys
before = set(sys.modules)
atexit.register(lambda: print(json.dumps([*sys.modules.keys() - before]), file=sys.stderr))
from gpumarket.cli.main import main
main()
"""
LIBRARIES = {
    *("typer", "annotated_doc", "shellingham", "typing_extensions", "platformdirs"),
    *("orjson", "simplejson", "nacl", "_cffi_backend", "_sodium"),
}
OWN_FOLDERS = {"cli", "client", "schema", "lease", "market", "records", "lazy_imports"}
SLOW = {"asyncio", "sqlite3", "multiprocessing", "http.cookiejar", "tomllib"}


@pytest.fixture(scope="module")
def buyer(shared_daemon):
    seller = shared_daemon("seller").up()
    seller.client.sell({"offers": offer("T4", "3.6", 2)})
    buyer = shared_daemon("buyer").up(peer=seller)
    buyer.json("rent", "--gpu", "T4")
    return buyer


@pytest.mark.parametrize(
    ("words", "says", "more"),
    [
        ("status", "settlement", ()),
        ("status --json", '"pid"', ()),
        ("search --gpu T4", "USD/H", ()),
        ("leases", "running", ()),
        ("rent --gpu T4", "running", ()),
        ("run --gpu H100 --image busybox -- true", "no_match", ()),
        ("exec 1234 true", "1234", ("websockets",)),
    ],
)
def test_an_everyday_command_imports_no_slow_library_and_nothing_of_a_node(buyer, words, says, more):
    command = [sys.executable, "-c", SCRIPT, "--home", buyer.home.path, *words.split()]
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, timeout=120)
    *advice, last = done.stderr.splitlines()
    assert says in done.stdout + "".join(advice)
    loaded = set(json.loads(last)) - {"httpx._main"}  # A mark that keeps it out.
    libraries = {name.partition(".")[0] for name in loaded} - sys.stdlib_module_names - {"gpumarket"}
    assert libraries <= {*LIBRARIES, *more}
    assert {name.split(".")[1] for name in loaded if name.startswith("gpumarket.")} <= OWN_FOLDERS
    assert not loaded & SLOW
