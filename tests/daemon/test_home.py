import json
import signal
import subprocess

import pytest

from gpumarket.client.home import Home
from gpumarket.daemon.keyfiles import load_identity
from gpumarket.daemon.settings import Settings
from gpumarket.records.errors import BadInput
from tests.support.daemons import LOOPBACK, wait_for


def test_one_process_holds_a_home_and_its_secrets_are_private(daemon):
    node = daemon().up()
    for how in ((), ("--foreground",)):
        assert f"process {node.status['pid']}" in node.run("up", "--listen", LOOPBACK, *how, code=1).stderr
    for name in ("node.key", "api.json", "api.token", "config.toml", "node.db"):
        assert (node.home.path / name).stat().st_mode & 0o777 == 0o600, name
    assert node.json("down")["pid"] == node.status["pid"]
    assert not node.home.api_file.exists()
    for command in ("status", "down"):
        assert "no node is running" in node.run(command, code=1).stderr


def test_settings_that_do_not_work_are_named_and_not_saved(daemon):
    first, second = daemon("first").up(), daemon("second")
    taken = first.status["addrs"][0].partition("/p2p")[0]
    assert "is in use" in second.run("up", "--listen", taken, code=1).stderr
    assert "--peer" in second.run("up", "--listen", LOOPBACK, "--peer", taken, code=2).stderr
    assert not (second.home.path / "config.toml").exists()


def test_in_the_foreground_it_runs_until_ctrl_c(daemon):
    node = daemon()
    with subprocess.Popen(
        node.command("up", "--listen", LOOPBACK, "--foreground"), stdout=subprocess.DEVNULL
    ) as up:
        wait_for(node.home.api_file.exists)
        assert node.json("status")["pid"] == up.pid
        up.send_signal(signal.SIGINT)
    assert up.returncode == 0


def test_saved_settings_come_back_and_none_removes_one(tmp_path):
    home = Home(tmp_path)
    Settings.load(home, {"market": "lab", "hook": "cat", "peers": ["a"]}).save(home, {"api": 7})
    again = Settings.load(home, {"hook": None})
    assert (again.market, again.hook, again.peers, again.ports) == ("lab", None, ("a",), {"api": 7})


@pytest.mark.parametrize(
    ("text", "complaint"),
    [("market = ", "not TOML"), ('marcet = "x"', 'Did you mean "market"'), ('ask_ttl = "1h"', "1s to 15m")],
)
def test_a_bad_config_file_is_named(tmp_path, text, complaint):
    (tmp_path / "config.toml").write_text(text)
    with pytest.raises(BadInput, match=f"config.toml: .*{complaint}"):
        Settings.load(Home(tmp_path), {})


def test_a_key_is_made_private_again_and_a_damaged_one_is_never_replaced(tmp_path):
    path = tmp_path / "node.key"
    key = load_identity(path).key
    path.chmod(0o644)
    assert (load_identity(path).key, path.stat().st_mode & 0o777) == (key, 0o600)
    path.write_text(json.dumps("junk"))
    with pytest.raises(BadInput, match="Restore it"):
        load_identity(path)
    assert path.read_text() == '"junk"'
