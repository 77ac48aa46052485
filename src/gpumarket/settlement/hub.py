"""The hub kind: the line to a hub over HTTP, and pinning its key."""

import json
import socket
import ssl
import time
from contextlib import aclosing, suppress
from functools import lru_cache
from urllib.parse import quote

import httpx
import trio

from gpumarket.lazy_imports import hiding
from gpumarket.lease.hub.hub_record import HubTerms, Kind
from gpumarket.ports.hub import KEPT_OPEN_S, UNREACHABLE, Call
from gpumarket.records.errors import BadInput, CannotDo, TryLater, printable
from gpumarket.records.fields import Fields
from gpumarket.records.jsontext import check_shape
from gpumarket.settlement.webhook import check_url, retry_after_s

_MAX_ANSWER_BYTES = 4 * 2**20
# Probes keep a router from forgetting an idle connection, and find one that is dead before a lease needs it.
_PROBES = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}
_HEADERS = {"accept-encoding": "identity", "user-agent": "gpumarket"}


def read_hub_url(text: str) -> str:
    url = httpx.URL(check_url(text.strip()))
    if url.query or url.fragment or url.userinfo:
        raise BadInput("a hub's URL has no query, fragment or password.")
    return str(url).rstrip("/")


def tls_context(url: str, ca_file: str | None) -> ssl.SSLContext | bool:
    if not url.startswith("https:"):
        return False  # Loading certificates takes longer than any call.
    try:
        return ssl.create_default_context(cafile=ca_file) if ca_file else httpx.create_ssl_context()
    except OSError as error:
        raise BadInput(f"{ca_file} is not a certificate in PEM: {error.strerror or error}.") from None


def refusal_in(url: str, status: int, body: bytes) -> CannotDo:
    """What an answer that is no success means. A proxy's page, or a failure of the hub, is no refusal."""
    try:
        problem = Fields(json.loads(body))
        code, detail = problem.text("code", 32), printable(problem.text("detail", 1000))
        if status < 500 and code.isidentifier():
            return CannotDo(code, detail)
    except (ValueError, RecursionError):
        detail = "Is it a hub?"
    return CannotDo(UNREACHABLE, f"the hub at {url} answered {status}. {detail}")


@lru_cache(16)
def _parsed(url: str) -> httpx.URL:
    return httpx.URL(url)


def _cause_of(error: BaseException) -> str:
    """httpx wraps a refused connection or a bad certificate in errors that say nothing."""
    for _ in range(8):
        inner = (
            error.exceptions[0]
            if isinstance(error, BaseExceptionGroup)
            else error.__cause__ or error.__context__
        )
        error = inner or error
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({error.verify_message}). If it is your own, name it with --hub-ca"
    if isinstance(error, ConnectionRefusedError):
        return "nothing listens there"
    return printable(str(error) or type(error).__name__)[:200]


class HttpHubLine:
    def __init__(self, url: str, key: str, kind: Kind, ca_file: str | None = None) -> None:
        self.key = key
        self.kind = kind
        self.ca_file = ca_file
        self._open(url)

    def move_to(self, url: str) -> None:
        self._open(self._checked(url))

    async def answers_at(self, url: str) -> bool:
        with suppress(BadInput, CannotDo):
            return (await look_up(self._checked(url), self.ca_file))[0] == self.key
        return False

    def _checked(self, url: str) -> str:
        if self.url.startswith("https:") and not url.startswith("https:"):
            raise BadInput("a hub that has TLS is not followed to an address without it.")
        return read_hub_url(url)

    def _open(self, url: str) -> None:
        probes = [
            (socket.IPPROTO_TCP, vars(socket)[key], n) for key, n in _PROBES.items() if key in vars(socket)
        ]
        # A client's cookies, redirects and defaults are of no use here, and take a third of a call's work.
        with hiding("h2"):  # It would load HTTP/2, which a hub is never asked to speak.
            self._http = httpx.AsyncHTTPTransport(
                tls_context(url, self.ca_file),
                # Only one is kept, so that a call which finds it dead is repeated on a new one.
                limits=httpx.Limits(max_keepalive_connections=1, keepalive_expiry=KEPT_OPEN_S - 10),
                socket_options=[(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1), *probes],
                trust_env=False,
            )
        self.url = url

    async def aclose(self) -> None:
        with trio.move_on_after(1, shield=True):  # type: ignore[call-arg]
            await self._http.aclose()

    async def call(self, call: Call, argument: object, timeout_ms: int) -> object:
        method, path = call.split()
        url = self.url + path.replace("{id}", quote(str(argument), safe=":"))
        body, cause = argument if method == "POST" else None, f"not within {timeout_ms / 1000:g} s"
        with trio.move_on_after(timeout_ms / 1000):
            try:
                return await self._insist(method, url, body, trio.current_time() + timeout_ms / 1000)
            except (httpx.HTTPError, OSError, ValueError, RecursionError, trio.BrokenResourceError) as error:
                cause = _cause_of(error)
        raise CannotDo(UNREACHABLE, f"the hub at {self.url} did not answer: {cause.rstrip('.')}.")

    async def _insist(self, method: str, url: str, body: object, deadline: float) -> object:
        try:
            return await self._fetch(method, url, body)
        except (httpx.RemoteProtocolError, httpx.ReadError):  # A connection from before a restart.
            pass
        except TryLater as error:
            if trio.current_time() + error.after_s >= deadline:
                raise
            await trio.sleep(error.after_s)
        return await self._fetch(method, url, body)

    async def _fetch(self, method: str, url: str, body: object) -> object:
        data, request = bytearray(), httpx.Request(method, _parsed(url), json=body, headers=_HEADERS)
        async with aclosing(await self._http.handle_async_request(request)) as response:
            async for chunk in response.aiter_raw():
                data += chunk
                if len(data) > _MAX_ANSWER_BYTES:
                    raise ValueError("its answer is too long")
        if response.status_code == 429:
            after_s = retry_after_s(response.headers, time.time()) or 1
            raise TryLater(
                "rate_limited", f"the hub at {self.url} asks this node to wait {after_s:g} s.", after_s
            )
        if not response.is_success:
            raise refusal_in(self.url, response.status_code, bytes(data))
        check_shape(bytes(data))
        return json.loads(data)


async def look_up(url: str, ca_file: str | None) -> tuple[str, HubTerms]:
    """The key and terms of whatever hub answers there now."""
    line = HttpHubLine(url, "", Kind.CREDIT, ca_file)
    try:
        return HubTerms.verified(await line.call(Call.RECORD, None, 10_000))
    except CannotDo as error:
        raise (error if error.code == UNREACHABLE else CannotDo("no_hub", f"{url} is not a hub.")) from None
    finally:
        await line.aclose()
