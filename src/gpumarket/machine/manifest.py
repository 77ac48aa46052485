"""Asks a registry how large an image is, which podman tells only to a terminal."""

import json
import platform
import re
import ssl
from contextlib import aclosing, suppress
from typing import Any

import httpx
import trio

from gpumarket.market.offers.images import Image
from gpumarket.records.jsontext import check_shape

_KINDS = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_MAX_BYTES = 4 * 2**20
_MAX_REDIRECTS = 5
_WITHIN_S = 60


async def download_size(image: Image, proxy: str, *, is_plain: bool) -> int | None:
    """The bytes of all its layers, or None if the registry does not say. No password is sent."""
    host, path = image.registry, image.path
    if host == "docker.io":
        host, path = "registry-1.docker.io", path if "/" in path else f"library/{path}"
    manifests = f"{'http' if is_plain else 'https'}://{host}/v2/{path}/manifests"
    # A buyer may run the registry, so any answer may come.
    with trio.move_on_after(_WITHIN_S), suppress(Exception):
        async with httpx.AsyncClient(
            proxy=proxy,
            trust_env=False,
            verify=ssl.create_default_context(),
            timeout=None,
            headers={"accept": ", ".join(_KINDS), "accept-encoding": "identity"},
        ) as client:
            await _sign_in(client, f"{manifests}/{image.version[1:]}")
            manifest = await _get(client, f"{manifests}/{image.version[1:]}")
            for each in manifest.get("manifests", ()):
                if each["platform"]["architecture"] == _ARCHITECTURES.get(platform.machine()):
                    manifest = await _get(client, f"{manifests}/{each['digest']}")
                    break
            size = sum(int(layer["size"]) for layer in manifest["layers"])
            return size if 0 < size < 2**50 else None
    return None


async def _sign_in(client: httpx.AsyncClient, url: str) -> None:
    """Public registries want a token too, and hand one to anybody."""
    challenge = (await client.head(url, follow_redirects=True)).headers.get("www-authenticate", "")
    asked = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
    if challenge.lower().startswith("bearer"):
        given = await _get(client, httpx.URL(asked.pop("realm")).copy_merge_params(asked))
        client.headers["authorization"] = f"Bearer {given.get('token') or given['access_token']}"


async def _get(client: httpx.AsyncClient, url: httpx.URL | str) -> Any:
    """It follows redirects itself, since httpx would read the whole body of each."""
    request, body = client.build_request("GET", url), b""
    for _ in range(_MAX_REDIRECTS):
        async with aclosing(await client.send(request, stream=True)) as response:
            if response.next_request:
                request = response.next_request
                continue
            async for data in response.aiter_raw():
                if len(body := body + data) > _MAX_BYTES:
                    break
            break
    check_shape(body)
    return json.loads(body)
