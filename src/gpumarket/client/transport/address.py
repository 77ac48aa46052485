"""Where a daemon is, and the token for it: from a home on this machine, or given."""

import ipaddress
import json
import os
import re
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Self
from urllib.parse import urlsplit

from gpumarket.client.home import Daemon, Home, command_for, require_linux
from gpumarket.records.errors import BadInput, CannotDo, printable, quoted

if TYPE_CHECKING:
    from ssl import SSLContext

_LOOKS = 25


@dataclass(frozen=True)
class Address:
    url: str
    token: str = field(repr=False)
    home: str | None = None  # Only for its owner, who shares its files and its loopback.
    daemon: Daemon = "node"

    @classmethod
    def of(cls, home: Home, daemon: Daemon = "node") -> Self:
        require_linux("no node is named with --url and --token, or GPUMARKET_URL and GPUMARKET_TOKEN")
        path = home.api_file if daemon == "node" else home.hub_file
        for _ in range(_LOOKS):
            try:
                found = json.loads(path.read_bytes())
                if found["url"].startswith("http") and found["token"].isascii():
                    return cls(found["url"], found["token"], str(home.path), daemon)
            except PermissionError:
                raise CannotDo("not_permitted", f"{path} belongs to another user.") from None
            except (OSError, ValueError, LookupError, TypeError, AttributeError):
                pass
            if not _seems_to_run(home, daemon):
                break
            time.sleep(0.1)  # A daemon writes the file again within a second.
        raise cls("", "", str(home.path), daemon).not_running()

    @classmethod
    def find(cls, url: str | None, token: str | None, home: str | Path | None) -> Self:
        """What is given comes before the environment, and there a URL comes before a home."""
        url = chosen_url(url, home)
        if token is None and (url or not os.environ.get("GPUMARKET_URL")):
            token = os.environ.get("GPUMARKET_TOKEN")
        if url is None and token is None:
            return cls.of(Home.find(home))
        if token is None:
            raise BadInput("a URL needs a token. Set GPUMARKET_TOKEN to the one in that node's api.json.")
        if not re.fullmatch("[!-~]{1,1000}", token := token.strip()):
            raise BadInput("the token is empty, or has a space or a sign in it that no token has.")
        return cls(url or cls.of(Home.find(home)).url, token)

    @property
    def name(self) -> str:
        return f"the {self.daemon} of {self.home}" if self.home else f"the {self.daemon} at {self.url}"

    @property
    def warning(self) -> str | None:
        parts = urlsplit(self.url)
        if self.home or parts.scheme == "https" or _is_loopback(parts.hostname or ""):
            return None
        return f"{self.url} is plain HTTP, so the token and all files can be read on the way. Use https or a tunnel."

    @property
    def headers(self) -> dict[str, str]:
        return {"authorization": f"Bearer {self.token}"}

    def tls_context(self) -> "SSLContext | None":
        """None for plain HTTP, since loading certificates takes longer than any call."""
        if not self.url.startswith("https:"):
            return None
        import httpx

        return httpx.create_ssl_context()  # It heeds SSL_CERT_FILE.

    def not_running(self, cause: str = "") -> CannotDo:
        code, mend = f"no_{self.daemon}", command_for(self.daemon, "up")
        if self.home:
            return CannotDo(code, f"no {self.daemon} is running for {self.home}. Start one with {mend}.")
        return CannotDo(code, f"no {self.daemon} answers at {self.url}{cause and f' ({cause})'}.")

    def not_reached(self, error: Exception) -> CannotDo:
        return self.not_running(printable(str(error)) or "timed out")

    def no_answer(self, *, is_late: bool = False) -> CannotDo:
        cause = "did not answer in time" if is_late else "hung up"
        return CannotDo("no_answer", f"{self.name} {cause}. See its {self.daemon}.log.")

    def not_let_in(self) -> CannotDo:
        if self.home:  # After a crash, another daemon may have been given the port that its file still names.
            return self.not_running()
        return CannotDo("unauthorized", f"{self.name} does not know this token.")


def chosen_url(url: str | None, home: str | Path | None) -> str | None:
    if url is not None and home is not None:
        raise BadInput("a URL and a home each name a node. Give one of them.")
    if url is None and (home is not None or not (url := os.environ.get("GPUMARKET_URL"))):
        return None
    try:
        parts = urlsplit(url)
        is_good = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_good = False
    if not is_good or not re.fullmatch("[!-~]+", url) or re.search("[@?#]", url):
        raise BadInput(f"{quoted(url)} is not a node's URL. Write it like https://HOST:PORT.")
    return parts.geturl().rstrip("/")


def _seems_to_run(home: Home, daemon: Daemon) -> bool:
    try:
        os.kill(max(1, int((home.path / f"{daemon}.pid").read_text())), 0)
    except (OSError, ValueError, OverflowError):
        return False
    return True


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
