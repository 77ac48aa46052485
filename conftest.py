import gc
import os
import signal

from hypothesis import settings

import gpumarket.net  # noqa: F401  Before a test imports libp2p, which fails by itself where resolv.conf is empty.

pytest_plugins = [
    "sim.fixture",
    "tests.support.daemons",
    "tests.support.cards",
    "tests.support.internet",
    "tests.support.launches",
    "tests.support.postgres",
    "tests.support.released",
]

# A shell starts a background job with Ctrl-C ignored, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

# An error in one lease, job or bid ends the daemons under test, where a user's would only note it.
os.environ["GPUMARKET_FAIL_FAST"] = "1"

# No daemon under test shows a notification on the desktop of whoever runs the tests.
os.environ.pop("DBUS_SESSION_BUS_ADDRESS", None)

# The same examples every time, and no verdict that depends on how busy the machine is.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")


def pytest_terminal_summary(terminalreporter):
    if os.environ.get("GPUMARKET_NO_SKIPS") and terminalreporter.stats.get("skipped"):
        terminalreporter.write_line("GPUMARKET_NO_SKIPS is set, so a skipped test fails the run.", red=True)


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("GPUMARKET_NO_SKIPS") and reporter and reporter.stats.get("skipped"):
        session.exitstatus = 1


def pytest_collection_finish():
    """Or each full collection walks all that was imported and collected, and simulated markets cause many."""
    gc.freeze()
    gc.set_threshold(50_000)
