"""Runs the real command in a fresh process, forked from one that has done its imports.

Those take most of a command's time, and the tests run hundreds. Tests that use `Daemon.command` start from nothing.
"""

import ctypes
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path
from types import SimpleNamespace

# On an emulated machine, every limit on waiting is this many times as long.
SLOWNESS = int(os.environ.get("GPUMARKET_TEST_SLOWNESS", "1"))

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(
    [
        *(f"gpumarket.{name}" for name in ("cli.main", "client.client", "daemon.serve", "daemon.serve_hub")),
        *(f"gpumarket.{name}" for name in ("daemon.launch", "daemon.process")),
    ]
)


def run_forked(args, env, network=None, cwd=None, input=""):
    """`network` is the file of a network namespace to enter."""
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, name) for name in ("in", "out", "err")]
        for path, text in zip(files, (input, "", ""), strict=True):
            path.write_text(text)
        (child := FORKS.Process(target=_command, args=(args, env, network, cwd, files))).start()
        child.join(120 * SLOWNESS)
        child.kill()
        child.join()
        return subprocess.CompletedProcess(args, child.exitcode, files[1].read_text(), files[2].read_text())


def _command(args, env, network, cwd, files):
    from gpumarket.cli.main import main
    from gpumarket.daemon import launch

    _enter(os.open(network, os.O_RDONLY) if network else None, cwd, env)
    _take(*(os.open(path, os.O_RDWR) for path in files))
    launch.subprocess = SimpleNamespace(**{**vars(subprocess), "Popen": _Daemon})
    sys.argv = ["gpumarket", *args]
    main()


def serve_as_daemon(passed, cwd, env):
    """`passed` has its three standard files, and then any network namespace."""
    from gpumarket.daemon.process import main

    os.setsid()
    _enter(passed[3].fileno() if passed[3:] else None, cwd, env)
    _take(*(each.fileno() for each in passed[:3]))
    for each in passed:
        each.close()
    main()


def _enter(network, cwd, env):
    if network is not None:
        assert ctypes.CDLL(None).setns(network, 0) == 0
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd or ".")


def _take(*descriptors):
    for number, descriptor in enumerate(descriptors):
        os.dup2(descriptor, number)
    sys.stdin, sys.stdout, sys.stderr = (os.fdopen(n, "w" if n else "r", 1, closefd=False) for n in range(3))


class _Daemon:
    """As much of Popen as `Launch` uses."""

    def __init__(self, _command, *, stderr, cwd, **_):
        from gpumarket.daemon.process import main

        (its_input, own_input), (own_output, its_output) = os.pipe(), os.pipe()
        self.pid = os.fork()
        if not self.pid:
            try:
                os.setsid()
                os.chdir(cwd)
                _take(its_input, its_output, stderr.fileno())
                os.closerange(3, 1024)
                main()
            except Exception:
                traceback.print_exc()
            finally:
                os._exit(0)
        os.close(its_input)
        os.close(its_output)
        self.stdin, self.stdout = os.fdopen(own_input, "wb"), os.fdopen(own_output, "rb")

    def wait(self, _timeout=None):
        os.waitpid(self.pid, 0)

    def terminate(self):
        os.kill(self.pid, signal.SIGTERM)
