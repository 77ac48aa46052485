"""The line to a chain's node, which may be a provider that limits what it is asked. Each call blocks."""

from collections.abc import Iterator
from typing import Any

import requests
from urllib3 import Retry
from web3 import Web3
from web3.exceptions import Web3RPCError
from web3.middleware import ExtraDataToPOAMiddleware

_MOST_BLOCKS = 1000


def connect(rpc_url: str) -> Web3:
    """A 429 is tried again, after its Retry-After. A transaction that is sent twice is still one."""
    retry = Retry(
        total=5, connect=0, read=0, status_forcelist=[429], allowed_methods=None, backoff_factor=0.5,
        retry_after_max=30,
    )  # fmt: skip
    session = requests.Session()
    for scheme in ("http://", "https://"):
        session.mount(scheme, requests.adapters.HTTPAdapter(max_retries=retry))
    web3 = Web3(Web3.HTTPProvider(rpc_url, {"timeout": 10}, session, exception_retry_configuration=None))
    web3.middleware_onion.inject(ExtraDataToPOAMiddleware, layer=0)
    return web3


class Logs:
    """Learns how many blocks the node allows in one question. Some allow five, and each says no in its own way."""

    def __init__(self, web3: Web3) -> None:
        self._web3 = web3
        self.span = _MOST_BLOCKS

    def between(self, query: Any, first: int, last: int) -> Iterator[tuple[list[Any], int]]:
        """The logs of each stretch of blocks, and its last block."""
        span = self.span
        while first <= last:
            end = min(first + span - 1, last)
            try:
                found = self._web3.eth.get_logs(query | {"fromBlock": first, "toBlock": end})
            except (Web3RPCError, requests.HTTPError):
                if end == first:
                    raise
                span = (end - first + 1) // 2
                continue
            self.span, first = span, end + 1
            yield found, end
