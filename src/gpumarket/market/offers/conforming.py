"""From what a seller wrote to what OpenServer's readers expect. What cannot be mended is left out."""

import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

_WEB_URL = re.compile(r"https?://[^\s/?#@\\<>\"']+([/?#][^\s<>\"]*)?", re.IGNORECASE)
_RUNS_CODE = ("javascript:", "vbscript:", "data:", "file:")
_AXES = {
    "premises": ("on-prem", "off-prem", "hybrid"),
    "management": ("managed", "unmanaged", "co-managed"),
    "tenancy": ("shared", "dedicated"),
}


def conform(offer: dict[str, Any]) -> None:
    """In place. The fields that a lease depends on were checked when the ask was read."""
    _keep(offer, "url", lambda url: isinstance(url, str) and bool(_WEB_URL.fullmatch(url)))
    for axis, words in _AXES.items():
        _keep(offer, axis, words.__contains__)
    for name in ("location", "network"):
        _keep(offer, name, lambda block: isinstance(block, dict))
    location, network = offer.get("location") or {}, offer.get("network") or {}
    for key in location.keys() & {"regions", "countries"}:
        given = location[key] if isinstance(location[key], list) else [location[key]]
        location[key] = [each for each in given if isinstance(each, str)]
    for key in ("bandwidth_mbps", "transfer_gb", "ipv4"):
        _keep(network, key, lambda number: type(number) in (int, Decimal) and number >= 0)
    _keep(network, "ipv6", lambda flag: isinstance(flag, bool))
    _keep(offer["price"], "commitment", lambda text: isinstance(text, str))


def harmless(value: Any) -> Any:
    """Without the links that would run in a reader's browser, and the key that JavaScript takes for a prototype."""
    if isinstance(value, dict):
        return {
            key: harmless(item) for key, item in value.items() if key != "__proto__" and not _runs_code(item)
        }
    return [harmless(item) for item in value if not _runs_code(item)] if isinstance(value, list) else value


def _runs_code(value: object) -> bool:
    # A browser skips spaces and control characters before and within a scheme.
    return (
        isinstance(value, str) and ":" in value and re.sub("[\0- ]", "", value).lower().startswith(_RUNS_CODE)
    )


def _keep(block: dict[str, Any], key: str, is_good: Callable[[Any], bool]) -> None:
    if key in block and not is_good(block[key]):
        del block[key]
