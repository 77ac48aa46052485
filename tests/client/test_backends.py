"""One contract for the commands' HTTP and for that of `Market`, against a server that misbehaves as it is told."""

import socket
import ssl
import threading
import time
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from queue import SimpleQueue

import pytest

from gpumarket.client.transport.address import Address
from gpumarket.client.transport.backend import Request, Stream, blocking
from gpumarket.client.transport.caller import Caller
from gpumarket.client.transport.httpx_backend import HttpxBackend
from gpumarket.client.transport.stdlib_backend import StdlibBackend
from gpumarket.records.errors import BadInput, CannotDo
from sim.bench.certificates import certificate

BACKENDS = {
    "stdlib": StdlibBackend,
    "httpx": lambda address: HttpxBackend(address, None, time.sleep, time.monotonic),
}
LINES = b"HTTP/1.1 200 OK\r\ncontent-type: application/jsonl\r\n"
PROBLEM = b'{"code": "too_large", "detail": "the body is too long."}'
ANSWERS = {
    "whole": b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n[]",
    "silent": b"",
    "begun": LINES + b"transfer-encoding: chunked\r\n\r\n2\r\n1\n\r\n",
    "short": LINES + b"content-length: 9\r\n\r\n1\n",
    "garbage": b"SSH-2.0\r\n\r\n",
    "refusal": b"HTTP/1.1 413 No\r\ncontent-length: %d\r\n\r\n%s" % (len(PROBLEM), PROBLEM),
}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.server.seen.append((self.client_address, self.path, self.headers["authorization"]))
        answer, _, then = self.path.rpartition("/")[2].partition("?")
        self.wfile.write(ANSWERS[answer])
        if then == "close":
            self.close_connection = True
            self.connection.shutdown(socket.SHUT_WR)

    do_POST = do_GET

    def do_PUT(self):
        self.server.seen.append(self.rfile.read(int(self.headers["content-length"])))
        self.wfile.write(ANSWERS["whole"])

    def finish(self):
        self.server.ended.put(self.client_address)


@pytest.fixture
def server(request, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if getattr(request, "param", None) == "tls":
            tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            tls.load_cert_chain(*certificate(tmp_path))
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.seen, server.ended = [], SimpleQueue()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(params=BACKENDS)
def caller(request, server):
    address = Address(f"http://127.0.0.1:{server.server_port}/behind/a/proxy", "secret")
    with closing(BACKENDS[request.param](address)) as backend:
        yield Caller(address, backend)


def test_calls_share_a_connection_and_carry_the_token_and_the_urls_path(caller, server):
    assert [blocking(caller.call("GET", "/whole")) for _ in range(2)] == [[], []]
    assert server.seen == [(server.seen[0][0], "/behind/a/proxy/whole", "Bearer secret")] * 2


def test_a_long_body_arrives_whole_and_no_write_has_much_of_it(caller, server, monkeypatch):
    """A socket's timeout is for all of one `sendall`, which a slow line would not finish."""
    sizes, sendall = [], socket.socket.sendall
    monkeypatch.setattr(
        socket.socket, "sendall", lambda it, data: (sizes.append(len(data)), sendall(it, data))
    )
    assert blocking(caller.call("PUT", "/whole", "x" * 200_000)) == []
    assert server.seen == [b'"%b"' % (b"x" * 200_000)] and max(sizes) <= 2**16


def test_a_kept_connection_that_the_daemon_has_closed_fails_no_call(caller, server):
    blocking(caller.call("GET", "/whole?close"))
    server.ended.get(timeout=60)
    assert blocking(caller.call("GET", "/whole")) == []


@pytest.mark.parametrize("answer", ["silent", "begun", "short", "garbage"])
def test_an_answer_that_is_cut_off_is_never_taken_for_a_whole_one(caller, answer):
    with pytest.raises(CannotDo, match="hung up"):
        blocking(caller.call("GET", f"/{answer}?close"))
    with pytest.raises(CannotDo, match="hung up"):
        list(Stream(caller.each(f"/{answer}?close")))


def test_it_hangs_up_on_a_daemon_that_is_late(caller, server):
    with pytest.raises(CannotDo, match="did not answer in time"):
        blocking(caller.call("GET", "/silent", timeout_s=0.3))
    assert server.ended.get(timeout=60)


def test_a_chunk_is_handed_over_before_the_next_one_comes(caller, server):
    response = blocking(caller.open(Request("GET", "/begun", {}, 60)))
    assert next(Stream(response.chunks)) == b"1\n"
    blocking(response.hang_up())
    assert server.ended.get(timeout=60)


def test_a_refusal_is_heard_though_the_daemon_did_not_read_the_body(caller):
    with pytest.raises(BadInput, match="too long"):
        blocking(caller.call("POST", "/refusal?close", "x" * 2**24))


@pytest.mark.parametrize("backend", BACKENDS.values(), ids=BACKENDS)
def test_a_port_where_nothing_listens_is_no_node(backend):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = Address(f"http://127.0.0.1:{unused.getsockname()[1]}", "secret")
        with pytest.raises(CannotDo, match=r"no node answers at .*refused") as caught:
            blocking(Caller(address, backend(address)).call("GET", "/"))
    assert caught.value.code == "no_node"


@pytest.mark.parametrize("server", ["tls"], indirect=True)
@pytest.mark.parametrize("backend", BACKENDS.values(), ids=BACKENDS)
def test_the_token_goes_only_to_a_trusted_certificate(backend, server, tmp_path, monkeypatch):
    address = Address(f"https://127.0.0.1:{server.server_port}", "secret")
    with pytest.raises(CannotDo, match="CERTIFICATE_VERIFY_FAILED"):
        blocking(Caller(address, backend(address)).call("GET", "/whole"))
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert.pem"))
    with closing(backend(address)) as trusting:
        assert [blocking(Caller(address, trusting).call("GET", "/whole")) for _ in range(2)] == [[], []]
    assert server.seen == [server.seen[0]] * 2
