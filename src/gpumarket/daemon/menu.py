"""Entries for the desktop: in its menu, for gpumarket:// links, and to start the node at login."""

import re
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from platformdirs import user_config_path, user_data_path

from gpumarket.client.home import Home
from gpumarket.daemon.launch import command_in
from gpumarket.daemon.service import unit_path
from gpumarket.records.errors import BadInput, printable

_ENTRY = """\
[Desktop Entry]
Type=Application
Name=gpumarket
Comment=Rent out your graphics card, or rent one
Exec={command}
Terminal=false
"""
_MENU, _LINKS = "gpumarket.desktop", "gpumarket-link.desktop"


def add_to_menu(launcher: Path, icon: Path) -> None:
    folder = user_data_path() / "applications"
    _write(folder / _MENU, [str(launcher), "ui"], Icon=_escaped(str(icon)), Categories="Utility;")
    link = {"MimeType": "x-scheme-handler/gpumarket;", "NoDisplay": "true"}
    _write(folder / _LINKS, [str(launcher), "ui", "--invite"], " %u", **link)
    with suppress(OSError):  # Without it, the menu works and links do not.
        subprocess.run(["update-desktop-database", "--quiet", folder], capture_output=True)


def remove_entries(installed_in: Path) -> None:
    for name in (_MENU, _LINKS):
        (user_data_path() / "applications" / name).unlink(missing_ok=True)
    for path in (user_config_path() / "autostart").glob("gpumarket-node*.desktop"):
        if _word(str(installed_in)).strip('"') in path.read_text(encoding="utf-8"):
            path.unlink()


def starts_at_login(home: Home) -> bool:
    return _login_entry(home).exists()


def start_at_login(home: Home, is_wanted: bool) -> None:
    if not is_wanted:
        return _login_entry(home).unlink(missing_ok=True)
    return _write(_login_entry(home), command_in(home, "up"))


def _login_entry(home: Home) -> Path:
    return user_config_path() / "autostart" / unit_path(home, "node").with_suffix(".desktop").name


def _write(path: Path, command: Sequence[str], codes: str = "", **more: str) -> None:
    text = _ENTRY.format(command=" ".join(map(_word, command)) + codes)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text + "".join(f"{key}={value}\n" for key, value in more.items()), encoding="utf-8")


def _word(word: str) -> str:
    if not word.isprintable():
        raise BadInput(f"{printable(word)} has a character that a desktop entry cannot hold.")
    if re.fullmatch(r"[\w./-]+", word):  # xdg-open does not understand quotes.
        return word
    return _escaped('"' + re.sub(r'(["`$\\])', r"\\\1", word) + '"').replace("%", "%%")


def _escaped(value: str) -> str:
    return value.replace("\\", "\\\\")
