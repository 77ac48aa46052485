"""What `up` was given, kept in config.toml so that a bare `up` brings the same node back."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import tomli_w

from gpumarket.client.home import Home, write_private
from gpumarket.market.ask import MAX_LIFE_MS, read_market
from gpumarket.records.errors import BadInput, quoted, within
from gpumarket.records.fields import Fields
from gpumarket.records.jsontext import decode_text
from gpumarket.records.units import typed_duration_ms

_DEFAULTS = {"market": "public", "listen": "/ip4/0.0.0.0/tcp/0", "api": "127.0.0.1:0", "ask_ttl": "3m"}
_KEYS = (*_DEFAULTS, "peers", "publish", "hook", "hook_folder", "webhook", "settle", "ports")


@dataclass(frozen=True)
class Settings:
    market: str
    listen: str | None
    api: tuple[str, int]
    publish: tuple[str, int] | None
    ask_ttl_ms: int
    peers: tuple[str, ...]
    hook: str | None
    hook_folder: str
    webhook: str | None
    settle: tuple[str, ...]
    ports: Mapping[str, int]  # What was picked where the setting says port 0.
    written: Mapping[str, object] = field(repr=False)

    @classmethod
    def load(cls, home: Home, changes: Mapping[str, object]) -> Self:
        """The saved settings with `changes` on top. A change to None removes a setting."""
        path = home.path / "config.toml"
        with within(str(path)):
            try:
                saved = tomllib.loads(decode_text(path.read_bytes())) if path.exists() else {}
            except tomllib.TOMLDecodeError as error:
                raise BadInput(f"it is not TOML: {error}.") from None
            cls._read({key: value for key, value in saved.items() if key not in changes})
        return cls._read({key: value for key, value in {**saved, **changes}.items() if value is not None})

    @classmethod
    def _read(cls, written: Mapping[str, object]) -> Self:
        fields = Fields({**_DEFAULTS, **written})
        fields.only(_KEYS)
        ports = fields.block("ports")
        return cls(
            market=fields.parsed("market", read_market),
            listen=None if fields.text("listen") == "none" else fields.text("listen"),
            api=fields.parsed("api", read_host_port),
            publish=fields.parsed("publish", read_host_port) if "publish" in fields else None,
            ask_ttl_ms=fields.parsed("ask_ttl", _read_ttl_ms),
            peers=fields.texts("peers", 64),
            hook=fields.text("hook", 8192) if "hook" in fields else None,
            hook_folder=fields.text("hook_folder", 4096) if "hook_folder" in fields else ".",
            webhook=fields.text("webhook", 2048) if "webhook" in fields else None,
            settle=fields.texts("settle", 16, 2048),
            ports={name: ports.integer(name, 1, 65_535) for name in ports.raw},
            written=fields.raw,
        )

    def save(self, home: Home, ports: Mapping[str, int]) -> None:
        table = {**self.written, "ports": dict(ports)}
        path = home.path / "config.toml"
        # Only when something changed, so that an edited file keeps its comments.
        if not path.exists() or {**_DEFAULTS, **tomllib.loads(decode_text(path.read_bytes()))} != table:
            write_private(path, tomli_w.dumps(table).encode())


def read_host_port(text: str) -> tuple[str, int]:
    host, _, port = text.strip().rpartition(":")
    if not (host and port.isascii() and port.isdigit() and len(port) <= 5 and int(port) < 65_536):
        raise BadInput(f"{quoted(text)} is not HOST:PORT, such as 127.0.0.1:7070.")
    return host.strip("[]"), int(port)


def _read_ttl_ms(text: str) -> int:
    ttl_ms = typed_duration_ms(text)
    if not 1000 <= ttl_ms <= MAX_LIFE_MS:
        raise BadInput(f"an ask may live from 1s to 15m, not {text}.")
    return ttl_ms
