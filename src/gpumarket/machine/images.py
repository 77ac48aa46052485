"""Fetching images for strangers, and keeping what was fetched within a size."""

import json
import os
import re
import signal
import socket
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import psutil
import trio

from gpumarket.lease.job import Cause
from gpumarket.machine.egress import public_addresses, serve_proxy
from gpumarket.machine.podman import last_words, podman, podman_command
from gpumarket.market.images import Image
from gpumarket.records.errors import CannotDo

STALL_S = 120.0

_LOOK_EVERY_S = 0.25
_NO_SUCH = re.compile(
    "manifest unknown|name unknown|not found|denied|unauthorized|no image found|invalid", re.I
)


class Images:
    """Only images that this fetched are ever removed. The seller's own are in the same store, and are left alone."""

    def __init__(self, index: Path, cache_mb: int) -> None:
        self._index = index
        self._cache_bytes = cache_mb * 2**20
        self._turn = trio.Lock()
        self.wanted: dict[str, str] = {}  # The image of each job whose files are still here.

    async def fetch(
        self, job: str, image: Image, folder: Path, registries: Sequence[str], on_bytes: Callable[[int], None]
    ) -> str:
        """Always from its registry, and with no password, so that a private image in the store stays private."""
        if image.registry == "localhost":  # What podman calls an image that was built here.
            try:
                return await podman("image", "inspect", "--format={{.Id}}", "--", str(image))
            except CannotDo:
                raise CannotDo(Cause.IMAGE, f"the seller has no image {image}.") from None
        host, _, port = image.registry.partition(":")
        is_plain = f"http://{image.registry}" in registries
        allowed = [f"{host}:{each}" for each in ([port] if port else [443, 80])]
        if not (is_plain or image.registry in registries):
            allowed = []
            try:
                await public_addresses(host, int(port or 443))
            except CannotDo as error:
                mend = " The seller has not allowed it with --registry." if error.code == "private" else ""
                raise CannotDo(Cause.IMAGE, f"{image} cannot be fetched: {error}{mend}") from None
        before = await self._sizes()
        with tempfile.TemporaryDirectory(prefix="pull-", dir=folder) as scratch:
            image_id = await self._pull(image, Path(scratch), allowed, is_plain, on_bytes)
        async with self._turn:
            ours = self._fetched()
            if image_id in ours or image_id not in before:
                self._index.write_text(json.dumps([*(each for each in ours if each != image_id), image_id]))
        if image_id not in before and (await self._sizes()).get(image_id, 0) > self._cache_bytes:
            raise CannotDo(Cause.IMAGE, self._too_large())
        self.wanted[job] = image_id
        await self.trim()
        return image_id

    async def trim(self) -> None:
        """Remove those that were used longest ago. podman refuses to remove one that a container uses."""
        async with self._turn:
            if not (fetched := self._fetched()):
                return
            sizes = await self._sizes()
            kept = [each for each in fetched if each in sizes]
            for image_id in list(kept):
                if (
                    sum(map(sizes.__getitem__, kept)) > self._cache_bytes
                    and image_id not in self.wanted.values()
                ):
                    with suppress(CannotDo):
                        await podman("rmi", image_id)
                        kept.remove(image_id)
            self._index.write_text(json.dumps(kept))

    async def _pull(
        self, image: Image, scratch: Path, allowed: list[str], is_plain: bool, on_bytes: Callable[[int], None]
    ) -> str:
        (scratch / "auth.json").write_text('{"auths": {}}')
        options = [
            "--quiet",
            f"--authfile={scratch / 'auth.json'}",
            f"--tls-verify={str(not is_plain).lower()}",
        ]
        with (
            socket.create_server(("127.0.0.1", 0)) as listener,
            tempfile.TemporaryFile(dir=scratch) as out,
            tempfile.TemporaryFile(dir=scratch) as err,
        ):
            # Through the proxy, so that a redirect or a second lookup of the name cannot lead into the LAN.
            proxy = f"http://127.0.0.1:{listener.getsockname()[1]}"
            has_own = any(name.lower() == "https_proxy" for name in os.environ)
            env = {
                **os.environ,
                "TMPDIR": str(scratch),
                **({} if has_own else {"HTTPS_PROXY": proxy, "HTTP_PROXY": proxy}),
            }
            command = [*podman_command(), "pull", *options, "--", f"docker://{image}"]
            process = await trio.lowlevel.open_process(
                command, stdin=subprocess.DEVNULL, stdout=out, stderr=err, env=env, start_new_session=True
            )
            try:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(serve_proxy, listener, allowed)
                    failure = await self._watch(process, scratch, on_bytes)
                    nursery.cancel_scope.cancel()
            finally:
                if process.returncode is None:
                    os.killpg(process.pid, signal.SIGKILL)
                    with trio.CancelScope(shield=True):
                        await process.wait()
            if failure:
                raise failure
            if process.returncode:
                words = last_words(os.pread(err.fileno(), 65_536, 0))
                raise CannotDo(
                    Cause.IMAGE if _NO_SUCH.search(words) else Cause.STALLED,
                    f"{image} cannot be fetched: {words}",
                )
            return os.pread(out.fileno(), 256, 0).decode().strip()

    async def _watch(
        self, process: trio.Process, scratch: Path, on_bytes: Callable[[int], None]
    ) -> CannotDo | None:
        """podman shows bytes only to a terminal, but it downloads into `scratch`, and the kernel counts its writes."""
        fetched: dict[Path, int] = {}
        written: dict[int, int] = {}
        last, last_s = 0, trio.current_time()
        while True:
            with trio.move_on_after(_LOOK_EVERY_S):
                await process.wait()
                return None
            with suppress(OSError, psutil.Error):
                fetched |= {path: path.stat().st_size for path in scratch.glob("*/*")}
                first = psutil.Process(process.pid)
                written |= {
                    each.pid: each.io_counters().write_chars
                    for each in (first, *first.children(recursive=True))
                }
            on_bytes(sum(fetched.values()))
            if (done := sum(written.values())) > last + 16_384:
                last, last_s = done, trio.current_time()
            # Each byte is written as it arrives, again into a pipe, and once more unpacked.
            if sum(fetched.values()) > self._cache_bytes or done > 3 * self._cache_bytes + 2**20:
                return CannotDo(Cause.IMAGE, self._too_large())
            if trio.current_time() - last_s > STALL_S:
                return CannotDo(Cause.STALLED, f"nothing of the image arrived for {STALL_S:g} s.")

    def _too_large(self) -> str:
        return f"the image is larger than the {self._cache_bytes // 2**20} MiB that this seller keeps."

    def _fetched(self) -> list[str]:
        try:
            return [str(each) for each in json.loads(self._index.read_bytes())]
        except (FileNotFoundError, ValueError):
            return []

    async def _sizes(self) -> dict[str, int]:
        return {
            each["Id"]: each["Size"] for each in json.loads(await podman("images", "--all", "--format=json"))
        }
