"""What a buyer's folder would send to a stranger, and the warnings to give before it does."""

import fnmatch
import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gpumarket.jobs.folder import Entry, Parts
from gpumarket.jobs.ignoring import IGNORE_FILE, Ignoring
from gpumarket.records.errors import BadInput, CannotDo, printable, quoted
from gpumarket.records.units import format_bytes

_MOST_NAMED = 8
_SECRET_FILES = """
    .env .env.* *.env .envrc .netrc _netrc .npmrc .pypirc .pgpass .git-credentials .dockercfg .htpasswd
    id_rsa* id_dsa* id_ecdsa* id_ed25519* *.pem *.key *.p12 *.pfx *.ppk *.jks *.kdbx *.tfstate
    credentials credentials.json credentials.y*ml secrets.json secrets.y*ml secrets.toml kaggle.json rclone.conf
    client_secret*.json service[-_]account*.json token token.txt token.json .token hf_token* stored_tokens
""".split()
_SECRET = re.compile("|".join(map(fnmatch.translate, _SECRET_FILES)), re.IGNORECASE)
_HARMLESS = re.compile(r"\.(example|sample|template|dist|pub)$|^cacert\.pem$", re.IGNORECASE)
_SECRET_FOLDERS = (".ssh", ".aws", ".gnupg", ".kube", ".docker", ".azure")
_ENVIRONMENTS = (".git", "node_modules", ".venv", ".conda", ".pixi", ".tox")
_SIGNS_OF_ONE = ("pyvenv.cfg", "conda-meta")


@dataclass
class Preview:
    files: int = 0
    size: int = 0
    left_out: int = 0  # Names. What is within a folder is not counted.
    secrets: list[Parts] = field(default_factory=list)
    environments: dict[Parts, int] = field(default_factory=dict)  # With their sizes.
    unused: list[str] = field(default_factory=list)  # Patterns of `exclude` that decided nothing.

    def summary(self) -> str:
        left_out = f", and leaving out {_counted(self.left_out, 'name')}" if self.left_out else ""
        return f"Sending {_counted(self.files, 'file')}, {format_bytes(self.size)} in all{left_out}."

    def warnings(self, *, for_shell: bool) -> list[str]:
        """Their mend is written as options of the command, or as keywords."""
        largest = sorted(self.environments, key=lambda path: -self.environments[path])
        told = [
            f"The pattern {quoted(text)} left nothing out. It is matched from the top of the folder that is sent."
            for text in self.unused[:_MOST_NAMED]
        ]
        if self.secrets:
            names = _listed([*map(_name, self.secrets)])
            told.append(f"The seller can read all that is sent, and these look like secrets: {names}.")
        if largest:
            names = _listed([f"{_name(path)} ({format_bytes(self.environments[path])})" for path in largest])
            told.append(f"A job seldom needs these, and they are sent too: {names}.")
        if patterns := [_pattern(path) for path in self.secrets[:_MOST_NAMED] + largest[:_MOST_NAMED]]:
            options = " ".join(f"--exclude {shlex.quote(pattern)}" for pattern in patterns)
            mend, git = (options, "--gitignore") if for_shell else (f"exclude={patterns}", "gitignore=True")
            told.append(f"To leave them out, list them in {IGNORE_FILE}, try {git}, or add: {mend}")
        return told


def preview(top: Path, exclude: Sequence[str] = (), gitignore: bool = False) -> Preview:
    """It reads names and sizes, and no contents. What would fail the transfer is bad input here."""
    ignoring, found = Ignoring(top, exclude, gitignore), Preview()
    noted: Parts | None = None  # The folder that the walk is in, if that has been named as a whole.
    try:
        for entry in ignoring.folder().walk():
            found.files += entry.kind == "file"
            found.size += entry.size
            found.left_out += entry.kind == "excluded"
            if noted and entry.path[: len(noted)] == noted:
                if noted in found.environments:
                    found.environments[noted] += entry.size
            elif _is_environment(top, entry):
                found.environments[noted := entry.path] = 0
            elif _is_secret(entry):
                found.secrets.append(noted := entry.path)
    except CannotDo as error:
        raise BadInput(str(error)) from None
    except OSError as error:
        name = printable(os.fsdecode(error.filename or ""))[-200:]
        raise BadInput(
            f"{name}, among the inputs, cannot be read: {(error.strerror or '').lower()}."
        ) from None
    found.unused = list(ignoring.unused.values())
    return found


def _is_environment(top: Path, entry: Entry) -> bool:
    if entry.kind != "folder" or not entry.path:
        return False
    signs = (top.joinpath(*entry.path, sign) for sign in _SIGNS_OF_ONE)
    return entry.path[-1] in _ENVIRONMENTS or any(map(os.path.lexists, signs))


def _is_secret(entry: Entry) -> bool:
    name = entry.path[-1] if entry.path else ""  # A single file was named on purpose.
    if entry.kind == "folder":
        return name in _SECRET_FOLDERS
    return entry.kind == "file" and bool(_SECRET.match(name)) and not _HARMLESS.search(name)


def _pattern(path: Parts) -> str:
    """One that matches this path, and is safe to show."""
    escaped = re.sub(r"[\\\[\]*?]| $", r"\\\g<0>", "/".join(path))
    return "/" + "".join(c if c.isprintable() else "?" for c in escaped)


def _name(path: Parts) -> str:
    return printable("/".join(path))[-200:]


def _listed(names: list[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}" + "s" * (count != 1)
