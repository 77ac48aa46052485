"""`gpumarket-companion`, and `python -m gpumarket.windows` for its commands that need a console."""

import argparse
import logging
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from logging.handlers import RotatingFileHandler
from pathlib import Path

from platformdirs import user_log_path

from gpumarket.records.errors import BadInput, CannotDo, printable
from gpumarket.windows.companion import Companion, sentence
from gpumarket.windows.wsl import checked_link, system_wsl

_LOGS = user_log_path("gpumarket", appauthor=False)


def main() -> None:
    parser = argparse.ArgumentParser(
        "gpumarket-companion", description="Watches Windows for a node under WSL2."
    )
    commands = parser.add_subparsers(
        dest="command", metavar="COMMAND", help="With none, it runs in the tray."
    )
    commands.add_parser("open", help="Open the dashboard too.").add_argument("link", nargs="?")
    commands.add_parser("check", help="Print what it sees of Windows, and tell nobody.")
    commands.add_parser("quit", help="Take the cards back, and close the one that runs.")
    commands.add_parser("install", help="Set up WSL2 and the node.").add_argument("checkout", type=Path)
    commands.add_parser("uninstall", help="Remove all that, but for the node's home.")
    given = parser.parse_args()
    if sys.platform != "win32":
        sys.exit(
            "gpumarket-companion: it runs on Windows, for a node under WSL2. On Linux the node needs none."
        )
    actions: dict[str | None, Callable[[], None]] = {
        None: lambda: _run(is_opening=False),
        "open": lambda: _run(is_opening=True, link=None if given.link is None else checked_link(given.link)),
        "check": _check,
        "quit": _quit,
        "install": lambda: _install(given.checkout.absolute()),
        "uninstall": lambda: _install(None),
    }
    try:
        actions[given.command]()
    except ModuleNotFoundError as error:
        sys.exit(
            f"gpumarket-companion: {error.name} is missing. Install it: pip install gpumarket[companion]"
        )
    except KeyboardInterrupt:
        sys.exit(130)
    except (BadInput, CannotDo, OSError) as error:
        if sys.stderr:
            print(sentence(error), file=sys.stderr)
        else:  # It has no console.
            from gpumarket.windows.win32.tray import alert

            alert(sentence(error))
        sys.exit(2 if isinstance(error, BadInput) else 1)


def _run(*, is_opening: bool, link: str | None = None) -> None:
    from gpumarket.windows.win32.probe import Probe
    from gpumarket.windows.win32.tray import Tray, browse, is_the_first

    wsl = system_wsl()
    if not is_the_first():
        return browse(wsl.dashboard_url(link)) if is_opening else None
    _LOGS.mkdir(parents=True, exist_ok=True)
    logging.basicConfig(
        level=logging.INFO,
        format="%(asctime)s %(message)s",
        handlers=[RotatingFileHandler(_LOGS / "companion.log", "a", 2**20, 1, "utf-8")],
    )
    tray = Tray()
    companion = Companion(wsl, Probe().look, tray)
    (beating := threading.Thread(target=companion.run, daemon=True)).start()
    if is_opening:
        threading.Thread(target=companion.open, args=[link], daemon=True).start()
    tray.run(companion)
    companion.stop()
    return beating.join(5)


def _check() -> None:
    import time

    from gpumarket.windows.games import report_of
    from gpumarket.windows.win32.probe import Probe

    probe = Probe()
    time.sleep(1)  # A load is measured between two readings.
    report = report_of(seen := probe.look(), ())
    print(f"Processes: {len(seen.processes)}")
    print(f"Steam: {f'runs the game {seen.steam_app}' if report['steam'] else 'runs no game'}")
    print(f"GPU counters: {len(seen.counters.engine_percent) if seen.counters else 'none'}")
    loads, encoders, memory = (
        report.get("load_percent") or {},
        report.get("encoder_percent") or {},
        report.get("memory_mb") or {},
    )
    for name in {**loads, **encoders, **memory}:
        figures = f"{loads.get(name, 0)}% load, {encoders.get(name, 0)}% encoder, {memory.get(name, 0)} MiB"
        print(f"  {printable(name).encode('ascii', 'replace').decode()}: {figures}")


def _quit() -> None:
    from gpumarket.windows.win32.system import WindowsSystem

    WindowsSystem().quit_companion()


def _install(checkout: Path | None) -> None:
    from gpumarket.windows.installer import Installer
    from gpumarket.windows.win32.system import WindowsSystem, programs_folder

    system, folder = WindowsSystem(), Path(sys.prefix)
    installer = Installer(system_wsl(), system, folder, _confirm, lambda text: print(text, flush=True))
    if checkout:
        return installer.install(checkout)
    installer.uninstall()
    if sys.stdin.isatty():  # Windows' settings open a console that closes with this.
        _confirm("Press Enter to finish.", "")
    # An environment in any other folder is the user's own, and stays.
    return system.delete_after_exit([_LOGS, *[folder] * (folder == programs_folder())])


def _confirm(question: str, choices: str = "[y/N] ") -> bool:
    with suppress(EOFError):
        return input(f"{question} {choices}").strip().lower() in ("y", "yes")
    return False


if __name__ == "__main__":
    main()
