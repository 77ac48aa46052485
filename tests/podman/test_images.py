"""Images from a real registry on loopback."""

import base64
import json
import os
import re
import shutil
import subprocess
import threading
from contextlib import suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import trio

from gpumarket.machine import images
from gpumarket.market.offers.images import Image
from gpumarket.records.errors import CannotDo
from sim.stand_ins import build_image
from tests.support.daemons import wait_for
from tests.support.forked import SLOWNESS


@pytest.fixture(scope="module")
def registry(rig, tmp_path_factory):
    """It holds team/a, team/b, other/c and other/d, of 6 MB each. The local store holds none."""
    if not shutil.which("docker-registry"):
        pytest.skip("it needs docker-registry")
    folder = tmp_path_factory.mktemp("registry")
    (folder / "config").write_text(
        f"version: 0.1\nstorage: {{filesystem: {{rootdirectory: {folder}}}}}\nhttp: {{addr: '127.0.0.1:0'}}\n"
    )
    command = ["docker-registry", "serve", folder / "config"]
    with (folder / "log").open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as server:
        place = wait_for(lambda: re.search(r"listening on (127.0.0.1:\d+)", (folder / "log").read_text()))[1]
        names = [f"{place}/{name}" for name in ("team/a", "team/b", "other/c", "other/d")]
        try:
            for name in names:
                build_image(name, os.urandom(4_000_000))
                for step in (["push", "--tls-verify=false"], ["rmi"]):
                    subprocess.run(["podman", *step, name], check=True, capture_output=True)
            yield place
        finally:
            server.kill()
            subprocess.run(["podman", "rmi", "--force", *names], capture_output=True)


def is_stored(name):
    return subprocess.run(["podman", "image", "exists", name]).returncode == 0


def test_a_private_registry_is_reached_only_if_allowed_and_the_cache_stays_within_its_size(
    new_pair, registry
):
    pair = new_pair(up=("--image-cache", "10MB"))

    def run(name, code):
        return pair.buyer.run(*pair.order("echo ran", image=f"{registry}/{name}"), code=code)

    assert "has not allowed it" in run("team/a", 1).stderr
    pair.sell(
        pair.seller,
        "3.6",
        pair.rig.devices[:2],
        "--registry",
        f"http://{registry}",
        "--image",
        f"{registry}/team/*",
    )
    wait_for(lambda: pair.buyer.client.search({})[0]["offer"]["gpumarket"]["jobs"]["images"])
    assert "restricted to other images" in run("other/c", 1).stderr
    assert "failed (image)" in run("team/typo", 1).stderr
    assert [run(name, 0).stdout for name in ("team/a", "team/b")] == ["ran\n"] * 2
    wait_for(lambda: not is_stored(f"{registry}/team/a"))
    assert is_stored(f"{registry}/team/b") and is_stored(pair.rig.image)


async def test_an_image_that_is_larger_than_the_cache_is_refused(registry, tmp_path):
    store = images.Images(tmp_path / "index", 1)
    with pytest.raises(CannotDo, match="larger than the 1 MiB"):
        await store.fetch("job", Image.parse(f"{registry}/other/c"), tmp_path, [f"http://{registry}"], print)
    await store.trim()
    assert not is_stored(f"{registry}/other/c")


async def test_a_pull_reports_its_bytes_and_gives_up_when_they_stop(registry, tmp_path, monkeypatch, nursery):
    async def stalling(client):
        """A way to the registry on which each connection carries 2 MB, and then nothing."""
        server, left = await trio.open_tcp_stream("127.0.0.1", int(registry.split(":")[1])), 2_000_000

        async def onward():
            async for data in client:
                await server.send_all(data)

        with suppress(trio.BrokenResourceError, ExceptionGroup):
            async with server, trio.open_nursery() as both:
                both.start_soon(onward)
                async for data in server:
                    await client.send_all(data)
                    if (left := left - len(data)) < 0:
                        await trio.sleep_forever()

    (listener,) = await nursery.start(partial(trio.serve_tcp, stalling, 0, host="127.0.0.1"))
    place, seen = f"127.0.0.1:{listener.socket.getsockname()[1]}", []
    monkeypatch.setattr(images, "STALL_S", 6 * SLOWNESS)
    monkeypatch.setattr(images, "ASK_SIZE_AFTER_S", 0)
    with pytest.raises(CannotDo, match="nothing of the image arrived") as failure:
        await images.Images(tmp_path / "index", 100).fetch(
            "job", Image.parse(f"{place}/other/d"), tmp_path, [f"http://{place}"], seen.append
        )
    assert (
        failure.value.code,
        1_000_000 < seen[-1].fetched < 3_000_000 < seen[-1].total < 6_000_000,
        list(tmp_path.iterdir()),
    ) == (
        "stalled",
        True,
        [],
    )


@pytest.mark.parametrize("scheme", ["Basic", "Bearer"])
async def test_a_pull_never_sends_the_sellers_password(rig, tmp_path, monkeypatch, scheme):
    sent = set()

    class Registry(BaseHTTPRequestHandler):
        def do_GET(self):
            sent.add(self.headers["authorization"])
            self.send_response(401)
            self.send_header("www-authenticate", f'{scheme} realm="http://{place}/token"')
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Registry) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        place, secret = f"127.0.0.1:{server.server_port}", base64.b64encode(b"seller:hunter2").decode()
        for name in (".docker/config.json", ".config/containers/auth.json"):
            (tmp_path / name).parent.mkdir(parents=True)
            (tmp_path / name).write_text(
                json.dumps({"auths": {place: {"auth": secret}, f"{place}/own": {"auth": secret}}})
            )
        monkeypatch.setenv(
            "XDG_DATA_HOME", os.environ.get("XDG_DATA_HOME", str(Path.home() / ".local/share"))
        )
        monkeypatch.setenv("HOME", str(tmp_path))
        with pytest.raises(CannotDo, match="cannot be fetched"):
            await images.Images(tmp_path / "index", 100).fetch(
                "job", Image.parse(f"{place}/own/private"), tmp_path, [f"http://{place}"], print
            )
        assert sent and f"Basic {secret}" not in sent
        await trio.run_process(["podman", "pull", "--tls-verify=false", f"{place}/own/private"], check=False)
        assert f"Basic {secret}" in sent, "podman never had the password"
        server.shutdown()
