"""A hub's settings, in hub.toml."""

import ipaddress
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from gpumarket.client.home import Home
from gpumarket.daemon.saved import SettingsFile, read_ports
from gpumarket.hub.postgres.url import DatabaseUrl
from gpumarket.lease.hub.hub_record import WHOLE_BPS, CashOut, HubTerms
from gpumarket.lease.hub.pace import MAX_PACE_MS, PAUSES_IN_A_HOLD
from gpumarket.records.errors import BadInput, quoted, within
from gpumarket.records.fields import Fields
from gpumarket.records.money import typed_usd
from gpumarket.records.units import DAY_MS, format_duration, read_host_port, typed_duration_ms
from gpumarket.settlement.evm_address import typed_address
from gpumarket.settlement.hub import read_hub_url
from gpumarket.settlement.webhook import check_url

_DEFAULTS = {
    "api": "127.0.0.1:0",
    "name": HubTerms().name,
    "fee_bps": 0,
    "hold": "1h",
    "confirmations": 1,
    "min_transfer": "0.01",
    "rate_limit": 100,
    "cash_out": CashOut.EARNED.value,
}
_PATHS = ("tls_cert", "tls_key", "gas_key")
_KEYS = (
    *_DEFAULTS,
    *_PATHS,
    "url",
    "webhook",
    "rpc",
    "token",
    "chain",
    "ports",
    "proxies",
    "database",
    "redeem_every",
)
# What all processes of one hub have in common. The rest are each one's own.
SHARED = (
    "name",
    "url",
    "fee_bps",
    "hold",
    "redeem_every",
    "cash_out",
    "min_transfer",
    "confirmations",
    "webhook",
)


@dataclass(frozen=True)
class HubSettings:
    api: tuple[str, int]
    terms: HubTerms  # Its `base` is empty unless it was set, and its `vault` is always.
    webhook: str | None
    tls_cert: str | None
    tls_key: str | None
    gas_key: str | None
    rpc: str | None
    token: str | None
    confirmations: int
    rate_limit: int
    proxies: tuple[str, ...]
    database: str | None  # With no password.
    chain: Mapping[str, str]  # What the chain said of the token when it was last asked.
    ports: Mapping[str, int]
    written: Mapping[str, object] = field(repr=False)

    @classmethod
    def load(cls, home: Home, changes: Mapping[str, object]) -> Self:
        settings = _file(home).load(changes, cls._read)
        usdc = {"--rpc": settings.rpc, "--token": settings.token, "--gas-key": settings.gas_key}
        if any(usdc.values()) and (missing := [flag for flag, value in usdc.items() if not value]):
            raise BadInput(f"a USDC hub also needs {' and '.join(missing)}.")
        if settings.tls_key and not settings.tls_cert:
            raise BadInput("--tls-key needs --tls-cert.")
        if settings.terms.redeem_every_ms > (
            most_ms := min(MAX_PACE_MS, settings.terms.hold_ms // PAUSES_IN_A_HOLD)
        ):
            raise BadInput(
                f"--redeem-every may be a quarter of --hold and an hour at most, so {format_duration(most_ms)}."
            )
        return settings

    @classmethod
    def _read(cls, fields: Fields) -> Self:
        fields.only(_KEYS)
        terms = HubTerms(
            name=fields.text("name", 100),
            base=fields.parsed("url", read_hub_url) if "url" in fields else "",
            fee_bps=fields.integer("fee_bps", 0, WHOLE_BPS),
            hold_ms=fields.parsed("hold", _read_hold_ms),
            least_transfer=max(1, fields.parsed("min_transfer", typed_usd)),
            cash_out=CashOut(fields.choice("cash_out", tuple(CashOut))),
            redeem_every_ms=fields.parsed("redeem_every", typed_duration_ms)
            if "redeem_every" in fields
            else 0,
        )
        chain = fields.block("chain")
        return cls(
            api=fields.parsed("api", read_host_port),
            terms=terms,
            **{key: fields.text(key, 4096) if key in fields else None for key in _PATHS},
            **{key: fields.parsed(key, check_url) if key in fields else None for key in ("webhook", "rpc")},
            token=fields.parsed("token", typed_address) if "token" in fields else None,
            confirmations=fields.integer("confirmations", 1, 100_000),
            rate_limit=fields.integer("rate_limit", 1, 1_000_000),
            proxies=tuple(map(_read_proxy, fields.texts("proxies", 64))),
            database=_read_database(fields.text("database", 4096)) if "database" in fields else None,
            chain={key: chain.text(key) for key in ("network", "address", "name", "version") if chain.raw},
            ports=read_ports(fields),
            written=fields.raw,
        )

    def shared(self) -> dict[str, object]:
        return {name: self.written.get(name) for name in SHARED}

    def differences(self, other: Self) -> list[str]:
        """The shared options in which the two differ, as this one has them. A webhook's URL may hold a secret."""
        return [
            "another --webhook"
            if name == "webhook"
            else f"--{name.replace('_', '-')} {self.written.get(name, 'none')}"
            for name in SHARED
            if self._meaning(name) != other._meaning(name)
        ]

    def save(self, home: Home, port: int | None = None, chain: Mapping[str, str] | None = None) -> None:
        learnt = {"chain": dict(chain or {}), "ports": {"api": port} if port else {}}
        _file(home).save({**self.written, **{name: value for name, value in learnt.items() if value}})

    def _meaning(self, name: str) -> object:
        parsed = {
            "url": self.terms.base,
            "hold": self.terms.hold_ms,
            "redeem_every": self.terms.redeem_every_ms,
            "min_transfer": self.terms.least_transfer,
        }
        return parsed.get(name, self.written.get(name))


def _file(home: Home) -> SettingsFile:
    return SettingsFile(home.path / "hub.toml", _DEFAULTS)


def _read_database(text: str) -> str:
    with within("database"):
        if (named := DatabaseUrl.read(text)).password:
            raise BadInput("it holds a password. Put that into hub-database.password, beside this file.")
    return named.url


def _read_proxy(text: str) -> str:
    try:
        return str(ipaddress.ip_network(text.strip(), strict=False))
    except ValueError:
        raise BadInput(
            f"--proxy: {quoted(text)} is not an IP address, or a network such as 10.0.0.0/8."
        ) from None


def _read_hold_ms(text: str) -> int:
    hold_ms = typed_duration_ms(text)
    if not 60_000 <= hold_ms <= DAY_MS:
        raise BadInput(f"--hold must be from 1m to 1d, not {text}.")
    return hold_ms
