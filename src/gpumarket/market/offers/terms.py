"""A seller's terms for payment and for jobs, which sit in its offer under the key `gpumarket`."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Self

from gpumarket.market.offers.images import read_pattern
from gpumarket.records.bounds import MAX_NOTICE_MS, MAX_PATTERNS
from gpumarket.records.errors import BadInput
from gpumarket.records.fields import Fields
from gpumarket.records.units import DAY_MS, HOUR_MS, format_duration

TERMS_KEY = "gpumarket"


@dataclass(frozen=True, slots=True)
class PaymentTerms:
    voucher_every_ms: int = 10_000
    credit_window_ms: int = 120_000

    def __post_init__(self) -> None:
        if not 100 <= self.voucher_every_ms <= HOUR_MS:
            every = format_duration(self.voucher_every_ms)
            raise BadInput(f"the voucher interval is {every}, but must be from 100ms to 1h.")
        if not max(1000, 2 * self.voucher_every_ms) <= self.credit_window_ms <= DAY_MS:
            every, window = format_duration(self.voucher_every_ms), format_duration(self.credit_window_ms)
            raise BadInput(
                f"the credit window is {window}, but must be from 1s to 1d, and at least twice the "
                f"voucher interval of {every}. Otherwise one late voucher would end a lease."
            )

    @classmethod
    def read(cls, fields: Fields) -> "PaymentTerms":
        every_ms = fields.integer("voucherEveryMs") if "voucherEveryMs" in fields else _USUAL.voucher_every_ms
        window_ms = (
            fields.integer("creditWindowMs") if "creditWindowMs" in fields else _USUAL.credit_window_ms
        )
        return _payment_terms(every_ms, window_ms)

    def to_json(self) -> dict[str, int]:
        return {"voucherEveryMs": self.voucher_every_ms, "creditWindowMs": self.credit_window_ms}


_USUAL, _payment_terms = PaymentTerms(), lru_cache(256)(PaymentTerms)


@dataclass(frozen=True, slots=True)
class JobTerms:
    """What a seller that runs jobs gives each one."""

    vcpu_each: int = 1  # For each card, where the lease's size does not say.
    ram_mb_each: int = 1024
    disk_mb: int = 20_480
    notice_ms: int = 10_000  # From SIGTERM to the kill.
    egress: bool = False
    images: tuple[str, ...] = ()  # Patterns. With none, any image.
    bandwidth_mbps: int | None = None  # The most Mbit/s, each way, between a job and the rest of its group.
    # The node adds these four when it publishes the offer, since they describe it and its machine.
    overrides: bool = False  # It follows a job's workdir, entrypoint and user.
    capabilities: bool = False  # Root in a job may change owners and users, as under Docker.
    # It takes files as trees, and knows mounts, secrets, set-up commands and sent images.
    trees: bool = False
    network: bool = False  # It gives a group a private network, and takes `regroup`.

    @classmethod
    def read(cls, fields: Fields) -> Self:
        return cls(
            vcpu_each=fields.integer("vcpuEach", 1, 4096),
            ram_mb_each=fields.integer("ramMbEach", 1, 2**30),
            disk_mb=fields.integer("diskMb", 1, 2**30),
            notice_ms=fields.integer("noticeMs", 0, MAX_NOTICE_MS),
            egress=fields.flag("egress"),
            images=tuple(map(read_pattern, fields.texts("images", MAX_PATTERNS))),
            bandwidth_mbps=fields.maybe("bandwidthMbps", lambda key: fields.integer(key, 1, 10**6)),
            overrides=fields.flag("overrides"),
            capabilities=fields.flag("capabilities"),
            trees=fields.flag("trees"),
            network=fields.flag("network"),
        )

    def to_json(self) -> dict[str, object]:
        sizes = {"vcpuEach": self.vcpu_each, "ramMbEach": self.ram_mb_each, "diskMb": self.disk_mb}
        terms = {**sizes, "noticeMs": self.notice_ms, "egress": self.egress, "images": list(self.images)}
        added = {"overrides": self.overrides, "capabilities": self.capabilities, "trees": self.trees}
        later = {"bandwidthMbps": self.bandwidth_mbps, **added, "network": self.network}
        return terms | {name: value for name, value in later.items() if value}
