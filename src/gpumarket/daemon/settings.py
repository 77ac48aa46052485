"""A node's settings, in config.toml."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from gpumarket.client.home import Home
from gpumarket.daemon.saved import SettingsFile, read_ports
from gpumarket.lease.hub.hub_record import Kind
from gpumarket.market.ask import MAX_LIFE_MS, read_market
from gpumarket.market.interest import Interest
from gpumarket.records.errors import BadInput, within
from gpumarket.records.fields import Fields
from gpumarket.records.keys import typed_key
from gpumarket.records.units import read_host_port, typed_duration_ms, typed_rate, typed_size_mb
from gpumarket.settlement.hub import read_hub_url

_DEFAULTS = {
    "market": "public",
    "listen": "/ip4/0.0.0.0/tcp/0",
    "api": "127.0.0.1:0",
    "ask_ttl": "3m",
    "image_cache": "50GB",
    "data_cache": "50GB",
    "relay_rate": "100Mbit/s",
}
_HUB_KEYS = ("hub", "hub_key", "hub_kind", "hub_ca")
_PEER_KEYS = ("relay", "announce", "lan", "private", "operator", "invite_code")
_KEYS = (
    *_DEFAULTS,
    *_PEER_KEYS,
    "peers",
    "follow",
    "publish",
    "hook",
    "hook_folder",
    "webhook",
    "settle",
    "ports",
    *_HUB_KEYS,
)


@dataclass(frozen=True)
class Settings:
    market: str
    listen: str | None
    api: tuple[str, int]
    publish: tuple[str, int] | None
    ask_ttl_ms: int
    image_cache_mb: int
    data_cache_mb: int
    peers: tuple[str, ...]
    interest: Interest
    relay: bool
    relay_rate: int
    announce: tuple[str, ...]
    lan: bool
    private: bool  # This node is the operator.
    operator: str | None  # Or that one is.
    invite_code: str | None
    hook: str | None
    hook_folder: str
    webhook: str | None
    settle: tuple[str, ...]
    hub: str | None
    hub_key: str | None
    hub_kind: Kind | None
    hub_ca: str | None
    ports: Mapping[str, int]
    written: Mapping[str, object] = field(repr=False)

    @classmethod
    def load(cls, home: Home, changes: Mapping[str, object]) -> Self:
        return _file(home).load(changes, cls._read)

    @classmethod
    def _read(cls, fields: Fields) -> Self:
        fields.only(_KEYS)
        return cls(
            market=fields.parsed("market", read_market),
            listen=None if fields.text("listen") == "none" else fields.text("listen"),
            api=fields.parsed("api", read_host_port),
            publish=fields.parsed("publish", read_host_port) if "publish" in fields else None,
            ask_ttl_ms=fields.parsed("ask_ttl", _read_ttl_ms),
            image_cache_mb=fields.parsed("image_cache", typed_size_mb),
            data_cache_mb=fields.parsed(
                "data_cache", lambda text: 0 if text in ("0", "none") else typed_size_mb(text)
            ),
            peers=fields.texts("peers", 64),
            interest=_read_interest(fields),
            relay=fields.flag("relay"),
            relay_rate=fields.parsed("relay_rate", _read_relay_rate),
            announce=fields.texts("announce", 4),
            lan=fields.flag("lan"),
            private=fields.flag("private"),
            operator=fields.parsed("operator", typed_key) if "operator" in fields else None,
            invite_code=fields.maybe("invite_code", fields.text),
            hook=fields.text("hook", 8192) if "hook" in fields else None,
            hook_folder=fields.text("hook_folder", 4096) if "hook_folder" in fields else ".",
            webhook=fields.text("webhook", 2048) if "webhook" in fields else None,
            settle=fields.texts("settle", 16, 2048),
            hub=fields.parsed("hub", read_hub_url) if "hub" in fields else None,
            hub_key=fields.parsed("hub_key", typed_key) if "hub_key" in fields else None,
            hub_kind=Kind(fields.choice("hub_kind", tuple(Kind))) if "hub_kind" in fields else None,
            hub_ca=fields.text("hub_ca", 4096) if "hub_ca" in fields else None,
            ports=read_ports(fields),
            written=fields.raw,
        )

    @property
    def keeps_the_book_for_others(self) -> bool:
        return bool(self.relay or self.private or self.publish)

    def save(self, home: Home, ports: Mapping[str, int], **learned: str) -> None:
        _file(home).save({**self.written, **learned, "ports": dict(ports)})


def _file(home: Home) -> SettingsFile:
    return SettingsFile(home.path / "config.toml", _DEFAULTS)


def _read_interest(fields: Fields) -> Interest:
    names = (
        [fields.text("follow")] if isinstance(fields.raw.get("follow"), str) else fields.texts("follow", 64)
    )
    with within("follow"):
        interest = Interest.of(names)
    for role in ("relay", "private", "publish") if interest.is_narrow else ():
        if fields.raw.get(role):
            raise BadInput(
                f"a node with --{role} keeps the book for others, so it cannot follow only a part. Use --follow all."
            )
    return interest


def _read_relay_rate(text: str) -> int:
    if (rate := typed_rate(text)) < 62_500:
        raise BadInput(f"it must be at least 500kbit/s, or vouchers would be late, and not {text}.")
    return rate


def _read_ttl_ms(text: str) -> int:
    ttl_ms = typed_duration_ms(text)
    if not 1000 <= ttl_ms <= MAX_LIFE_MS:
        raise BadInput(f"an ask may live from 1s to 15m, not {text}.")
    return ttl_ms
