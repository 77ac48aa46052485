"""What a card's sensors show. A seller sends these with each report, for the cards of that lease."""

from typing import NamedTuple, Self

_ON_THE_WIRE = ("loadPercent", "memoryUsedMb", "memoryMb", "temperatureC", "powerW")


class Gauges(NamedTuple):
    """Each is None where the card has no such sensor."""

    load_percent: int | None = None
    memory_used_mb: int | None = None
    memory_mb: int | None = None
    temperature_c: int | None = None
    power_w: int | None = None

    @classmethod
    def read(cls, value: object) -> Self:
        """They are only shown, so one that makes no sense is left out and never spoils a report."""
        from gpumarket.records.fields import MAX_INTEGER, Fields  # The probe need not hold what that imports.

        found = map((Fields(value).raw if isinstance(value, dict) else {}).get, _ON_THE_WIRE)
        return cls(*(n if type(n) is int and 0 <= n <= MAX_INTEGER else None for n in found))

    def to_json(self) -> dict[str, int]:
        return {key: value for key, value in zip(_ON_THE_WIRE, self, strict=True) if value is not None}
