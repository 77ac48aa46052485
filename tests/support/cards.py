"""Cards for real daemons and probes, and programs that seem to use them."""

import shutil
import subprocess

import pytest

from sim.fakes.nvml import Nvml, can_build


@pytest.fixture(scope="session")
def compiler():
    if not can_build():
        pytest.skip("it needs a C compiler")


@pytest.fixture
def nvml(compiler, tmp_path):
    return lambda *cards: Nvml(tmp_path / "nvml", *cards)


@pytest.fixture
def program():
    """Starts a real process under any name."""
    started = []

    def start(name):
        started.append(subprocess.Popen([name, "300"], executable=shutil.which("sleep")))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture
def fake_command(tmp_path):
    """Writes a shell script into `tmp_path / "bin"`, and returns that folder."""

    def write(name, script):
        path = tmp_path / "bin" / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)
        return path.parent

    return write
