"""`service`, against a stand-in for systemctl. The units themselves are judged by systemd."""

import os
import shutil
import socket
import subprocess

import pytest

from gpumarket.daemon.lock import holder


@pytest.fixture
def systemd(fake_command, tmp_path):
    def env(script=""):
        fake_command("loginctl", "true")
        folder = fake_command("systemctl", f'echo "$2 $3" >> {tmp_path}/calls; {script}')
        return {"PATH": f"{folder}:{os.environ['PATH']}", "XDG_CONFIG_HOME": str(tmp_path / "config")}

    return env


def test_the_hub_and_then_the_node_are_handed_to_systemd(daemon, systemd, tmp_path):
    node = daemon('a 100% "odd" $HOME').hub_up().up()
    units = node.json("service", "install", env=systemd())["units"]
    calls = (tmp_path / "calls").read_text().splitlines()
    assert [call.split("-")[1] for call in calls if call.startswith("restart")] == ["hub", "node"]
    assert holder(node.home.path, "node") is None
    if not shutil.which("systemd-analyze"):
        pytest.skip("it needs systemd-analyze")
    verdict = subprocess.run(["systemd-analyze", "verify", *units], capture_output=True, text=True)
    assert verdict.returncode == 0 and "gpumarket" not in verdict.stderr
    assert node.json("service", "uninstall", env=systemd()) == {"removed": ["node", "hub"]}
    assert not list(tmp_path.glob("config/**/*.service"))


def test_a_node_that_systemd_cannot_start_is_brought_back(daemon, systemd, tmp_path):
    node = daemon().up()
    failed = node.run("service", "install", env=systemd("[ $2 != restart ]"), code=1)
    assert "journalctl" in failed.stderr and not list(tmp_path.glob("config/**/*.service"))
    assert node.json("status")["key"] == node.status["key"]


def test_a_node_in_the_foreground_tells_systemd_when_it_is_ready(daemon):
    node, name = daemon(), f"gpumarket-test-{os.getpid()}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0{name}")
        systemd.settimeout(120)
        command = node.command("up", "--foreground", "--listen", "/ip4/127.0.0.1/tcp/0")
        with subprocess.Popen(command, env={**os.environ, "NOTIFY_SOCKET": f"@{name}"}) as process:
            try:
                before = b"".join(iter(lambda: systemd.recv(256), b"READY=1"))
                assert node.json("status")["pid"] == process.pid
                assert b"STATUS=starting: loading its code\nEXTEND_TIMEOUT_USEC=" in before
            finally:
                process.terminate()
