"""What is left out of a buyer's folder: by --exclude, by .gpumarketignore files, and by git's own rules."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from pathspec import GitIgnoreSpec

from gpumarket.jobs.folder import Folder, Parts
from gpumarket.jobs.windows_files import local_folder
from gpumarket.records.errors import BadInput, CannotDo, printable, quoted

IGNORE_FILE = ".gpumarketignore"

_MAX_FILE_BYTES = 2**20
# pathspec lets a pattern that matches a folder decide for all within it, so that `!data/` would undo `*.csv`. Git asks
# about each name by itself. A last step that no name can have, on both patterns and paths, makes pathspec do so too.
_FOLDER, _FILE, _EITHER = "/\0d", "/\0f", "/\0?"
_NO_PATTERN = "is not a pattern. Write it as in .gitignore, like data/ or *.ckpt."


class _Rules(NamedTuple):
    depth: int  # Of the folder that they are for.
    spec: GitIgnoreSpec


class Ignoring:
    """Decides for the names of one walk, which never enters a folder that is left out.

    The first to say anything of a name decides: `exclude`, the nearest .gpumarketignore, the nearest .gitignore.
    It raises `CannotDo` for such a file that cannot be read."""

    def __init__(self, top: Path, exclude: Sequence[str] = (), gitignore: bool = False) -> None:
        self._given = top
        self._top = Path(os.path.realpath(top))
        self._gitignore = gitignore
        self._exclude = _Rules(len(self._top.parts), exclude_spec(exclude))
        self._found: dict[Parts, tuple[list[_Rules], list[_Rules]]] = {}
        self.unused = dict(enumerate(exclude))  # Patterns that have decided nothing so far.

    def folder(self) -> Folder:
        return local_folder(self._given, self.leaves_out)

    def leaves_out(self, path: Parts, is_folder: bool) -> bool:
        own, gits = self._rules_in(path[:-1])
        steps = (*self._top.parts, *path)
        if self._exclude.spec.patterns:
            found = self._exclude.spec.check_file(_asked(steps, is_folder, self._exclude))
            if found.index is not None:
                self.unused.pop(found.index, None)
                return bool(found.include)
        if (verdict := _verdict(own, steps, is_folder)) is not None:
            return verdict
        return self._gitignore and (path[-1] == ".git" or bool(_verdict(gits, steps, is_folder)))

    def _rules_in(self, path: Parts) -> tuple[list[_Rules], list[_Rules]]:
        """Ours and git's, the nearest first."""
        if path not in self._found:
            folder = self._top.joinpath(*path)
            own, gits = self._rules_in(path[:-1]) if path else ([], _above(folder) if self._gitignore else [])
            own = _read(folder / IGNORE_FILE, folder) + own
            self._found[path] = own, _git_rules(folder, gits) if self._gitignore else []
        return self._found[path]


def exclude_spec(exclude: Sequence[str]) -> GitIgnoreSpec:
    """A pattern has the same index there."""
    specs = [_own_spec(text) for text in exclude]
    for text, spec in zip(exclude, specs, strict=True):
        if spec is None:
            raise BadInput(f"exclude: {quoted(text)} {_NO_PATTERN}")
    return _joined(specs)


def _asked(steps: Parts, is_folder: bool, rules: _Rules) -> str:
    # To pathspec, ** stops at a line break.
    return "/".join(steps[rules.depth :]).replace("\n", "\r") + (_FOLDER if is_folder else _FILE)


def _verdict(layers: Iterable[_Rules], steps: Parts, is_folder: bool) -> bool | None:
    for rules in layers:
        if (verdict := rules.spec.check_file(_asked(steps, is_folder, rules)).include) is not None:
            return verdict
    return None


def _above(top: Path) -> list[_Rules]:
    """What its repository says from further up. Nothing if that ignores the folder itself, which was asked for."""
    root = next((folder for folder in (top, *top.parents) if os.path.lexists(folder / ".git")), top)
    layers: list[_Rules] = []
    for depth in range(len(root.parts), len(top.parts)):
        layers = _git_rules(Path(*top.parts[:depth]), layers)
        if _verdict(layers, top.parts[: depth + 1], True):
            return []
    return layers


def _git_rules(folder: Path, outer: list[_Rules]) -> list[_Rules]:
    """A repository within another has only its own rules."""
    if os.path.lexists(git := folder / ".git"):
        if git.is_file():  # A submodule or a worktree.
            git = folder / _text(git).removeprefix("gitdir:").strip()
            git /= _text(git / "commondir").strip()
        outer = _read(git / "info/exclude", folder)
    return _read(folder / ".gitignore", folder) + outer


def _read(file: Path, folder: Path) -> list[_Rules]:
    """A line that git would pass over in silence is refused in our own file."""
    text, is_own, specs = _text(file), file.name == IGNORE_FILE, []
    for number, line in enumerate(re.split("\r\n?|\n" if is_own else "\r?\n", text), 1):
        if not line.strip() or line.startswith("#"):
            continue
        if is_own and re.search("[\udc80-\udcff]", line):
            raise _unreadable(file, f"line {number} is not UTF-8. Save the file as UTF-8.")
        line = os.fsdecode(line.encode(errors="surrogateescape"))  # As names are read, in any locale.
        specs.append(_own_spec(line) if is_own else _spec(line))
        if is_own and specs[-1] is None:
            raise _unreadable(file, f"line {number} {_NO_PATTERN}")
    return [_Rules(len(folder.parts), _joined(specs))] if specs else []


def _text(file: Path) -> str:
    try:
        if not file.is_file():
            return ""
        with file.open("rb") as opened:
            data = opened.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise _unreadable(file, f"{(error.strerror or '').lower()}.") from None
    if len(data) > _MAX_FILE_BYTES:
        raise _unreadable(file, "it is larger than 1 MiB.")
    if b"\0" in data:
        raise _unreadable(file, "it has NUL bytes, as UTF-16 does. Save it as UTF-8.")
    return data.decode("utf-8-sig", "surrogateescape")


def _unreadable(file: Path, why: str) -> CannotDo:
    return CannotDo("file", f"{printable(str(file))[-200:]}: {why}")


def _own_spec(line: str) -> GitIgnoreSpec | None:
    """To git, ./data matches nothing. A shell completes names so, and the folder would go out unnoticed."""
    return _spec(re.sub(r"^(!?)\./", r"\1/", line))


def _spec(line: str) -> GitIgnoreSpec | None:
    """None if it can match nothing, or has a class such as [[:digit:]], which pathspec misreads."""
    negation, body = ("!", line[1:]) if line.startswith("!") else ("", line)
    body = re.sub(r"(?<!\\) +$", "", body)
    end, body = _FOLDER if body.endswith("/") else _EITHER, body.removesuffix("/")
    if not body or re.search(r"[\0\n]|\[\[:|//", body):
        return None
    body = (body if "/" in body else f"**/{body}") + "/*" * body.endswith("/**")
    try:
        spec = GitIgnoreSpec.from_lines([f"{negation}/{body.removeprefix('/')}{end}"], backend="simple")
    except (ValueError, re.error):
        return None
    return spec if any(pattern.include is not None for pattern in spec.patterns) else None


def _joined(specs: Iterable[GitIgnoreSpec | None]) -> GitIgnoreSpec:
    return GitIgnoreSpec([pattern for spec in specs if spec for pattern in spec.patterns], backend="simple")
