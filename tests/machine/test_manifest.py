"""The size of an image, from a registry that behaves as the public ones do."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from gpumarket.machine.manifest import download_size
from gpumarket.market.offers.images import Image

INDEX = {
    "manifests": [
        {"platform": {"architecture": name}, "digest": name} for name in ("s390x", "amd64", "arm64")
    ]
}
LAYERS = {"layers": [{"size": 5 * 10**9}, {"size": 7}]}


@pytest.fixture
def proxy():
    """It answers for the registry and its token service itself."""

    class Registry(BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path.rpartition("/")[2]
            if name in ("moved", "circle"):
                self.send_response(307)
                self.send_header("location", "/v2/amd64" if name == "moved" else self.path)
                self.send_header("content-length", str(10**12))  # It would never be read to its end.
                self.end_headers()
                return
            is_let_in = self.headers["authorization"] == "Bearer t" or name == "token?scope=pull"
            self.send_response(200 if is_let_in else 401)
            if not is_let_in:
                self.send_header("www-authenticate", 'Bearer realm="http://auth.test/token",scope="pull"')
            self.end_headers()
            answers = {"token?scope=pull": {"token": "t"}, "latest": INDEX, "amd64": LAYERS, "arm64": LAYERS}
            if is_let_in and self.command == "GET":
                self.wfile.write(json.dumps(answers.get(name, {"layers": [{"size": "much"}]})).encode())

        do_HEAD = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Registry) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize(
    ("tag", "size"),
    [("latest", 5 * 10**9 + 7), ("moved", 5 * 10**9 + 7), ("circle", None), ("nonsense", None)],
)
async def test_it_gets_a_token_and_sums_the_layers_for_this_machine(proxy, tag, size):
    assert await download_size(Image.parse(f"registry.test/team/app:{tag}"), proxy, is_plain=True) == size
