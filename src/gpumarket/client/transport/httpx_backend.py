"""The backend of `Market`, whose user may hand it any of httpx's transports."""

from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import contextmanager
from typing import Any

import httpx

from gpumarket.client.transport.address import Address
from gpumarket.client.transport.backend import BlockingBackend, Request, Response


class HttpxBackend(BlockingBackend):
    def __init__(
        self,
        address: Address,
        transport: httpx.BaseTransport | None,
        sleep: Callable[[float], object],
        clock: Callable[[], float],
    ) -> None:
        super().__init__(sleep, clock)
        self.is_replaced = transport is not None
        self._address = address
        self._http = httpx.Client(transport=transport, **http_settings(address))

    async def fetch(self, request: Request) -> tuple[int, bytes]:
        with naming_the_loss(self._address):
            response = self._http.send(build_request(self._http, request))
        return response.status_code, response.content

    async def open(self, request: Request) -> Response:
        async def chunks() -> AsyncGenerator[bytes, None]:
            with naming_the_loss(self._address):
                for chunk in response.iter_bytes():
                    yield chunk

        async def hang_up() -> None:
            response.close()

        with naming_the_loss(self._address):
            response = self._http.send(build_request(self._http, request), stream=True)
        return Response(response.status_code, response.headers.get("content-type"), chunks(), hang_up)

    def close(self) -> None:
        self._http.close()


def http_settings(address: Address) -> dict[str, Any]:
    return {
        "base_url": address.url,
        "headers": address.headers,
        "trust_env": False,  # A proxy from the environment must never see the token.
        "verify": address.tls_context() or False,
    }


def build_request(http: httpx.Client | httpx.AsyncClient, request: Request) -> httpx.Request:
    timeout = httpx.Timeout(request.timeout_s, connect=request.connect_within_s)
    return http.build_request(
        request.method, request.path, content=request.content, headers=request.headers, timeout=timeout
    )


@contextmanager
def naming_the_loss(address: Address) -> Iterator[None]:
    try:
        yield
    except (httpx.ConnectError, httpx.ConnectTimeout) as error:
        raise address.not_reached(error) from None
    except httpx.RequestError as error:
        raise address.no_answer(is_late=isinstance(error, httpx.TimeoutException)) from None
