"""Names of container images. One that passes here can be nothing else to podman: no option, file or transport."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple, Self

from gpumarket.records.errors import BadInput, quoted

_HOST = r"[a-z0-9](?:[a-z0-9.-]*[a-z0-9])?(?::[0-9]{1,5})?"
_PATH = r"[a-z0-9][a-z0-9._-]*(?:/[a-z0-9][a-z0-9._-]*)*"
_NAME = re.compile(rf"({_PATH})(:[A-Za-z0-9_][A-Za-z0-9_.-]{{0,127}})?(@sha256:[0-9a-f]{{64}})?")


class Image(NamedTuple):
    registry: str
    path: str
    version: str  # A tag with its colon, or a digest with its at sign.

    @classmethod
    def of(cls, text: str) -> Self:
        """A name that has passed `parse`, in this release or an earlier one."""
        registry, rest = _split(text)
        name, at, digest = rest.partition("@")
        path, colon, tag = name.partition(":")
        return cls(registry, path, at + digest or colon + tag or ":latest")

    @classmethod
    def parse(cls, text: str) -> Self:
        registry, rest = _split(text)
        if not _NAME.fullmatch(rest) or not re.fullmatch(_HOST, registry) or len(text) > 256:
            raise BadInput(
                f"{quoted(text)} is not an image's name. Write it like python:3.12 or ghcr.io/org/app:v1."
            )
        return cls.of(text)

    def __str__(self) -> str:
        return f"{self.registry}/{self.path}{self.version}"

    def fits(self, patterns: Sequence[str]) -> bool:
        """With no pattern, any image does. One without a tag stands for all of them."""
        names = (str(self), f"{self.registry}/{self.path}")
        return not patterns or any(fnmatchcase(name, pattern) for pattern in patterns for name in names)


def read_pattern(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9*][A-Za-z0-9*._:/@-]{0,199}", text) or text.count("*") > 4:
        raise BadInput(f"{quoted(text)} is not a pattern of images. Write it like pytorch/* or python:3.*.")
    return text if text.startswith("*") else "/".join(_split(text))


def read_registry(text: str) -> str:
    """A host and port, with http:// in front if it has no TLS."""
    text = text.lower().removeprefix("https://").rstrip("/")
    if not re.fullmatch(_HOST, text.removeprefix("http://")):
        raise BadInput(f"{quoted(text)} is not a registry. Write it like registry.lan:5000.")
    return text


def _split(text: str) -> tuple[str, str]:
    """As Docker reads a name: the first part is a registry only if it looks like a host."""
    first, slash, rest = text.partition("/")
    if not (slash and ("." in first or ":" in first or first == "localhost")):
        first, rest = "docker.io", text
    return first, f"library/{rest}" if first == "docker.io" and "/" not in rest and rest != "*" else rest
