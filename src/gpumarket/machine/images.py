"""Fetching images for strangers, and keeping what was fetched within a size."""

import base64
import json
import os
import re
import socket
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import trio

from gpumarket.lease.jobs.job import Cause
from gpumarket.machine import container
from gpumarket.machine.confinement import Isolation, identity
from gpumarket.machine.egress import public_addresses, serve_proxy
from gpumarket.machine.manifest import download_size
from gpumarket.machine.podman import podman
from gpumarket.machine.podman_run import PodmanRun, podman_running
from gpumarket.market.offers.images import Image
from gpumarket.ports.machine import Pulled
from gpumarket.records.errors import CannotDo

STALL_S = 120.0
# Not for a pull that is over at once, since a registry may count the question as a pull.
ASK_SIZE_AFTER_S = 5.0

# podman 4.3 looks further for a password unless it finds one for the registry. This one has no user, so none is sent.
_NO_PASSWORD = {"auth": base64.b64encode(b":none").decode()}
_NO_IDS = re.compile("insufficient UIDs or GIDs|/etc/subuid")
_NO_SUCH = re.compile(
    "manifest unknown|name unknown|not found|denied|unauthorized|no image found|invalid", re.I
)


def write_index(path: Path, value: object) -> None:
    """In one step, since an image that the index has lost would never be removed."""
    with (draft := path.with_suffix(".draft")).open("w") as file:
        json.dump(value, file)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


class Images:
    """Only images that this fetched are ever removed. The seller's own are in the same store, and are left alone."""

    def __init__(self, index: Path, cache_mb: int) -> None:
        self._index = index
        self.cache_bytes = cache_mb * 2**20
        self._turn = trio.Lock()
        self._unpacked: set[tuple[str, Isolation]] = set()
        self.wanted: dict[str, str] = {}  # The image of each job whose files are still here.

    async def fetch(
        self,
        job: str,
        image: Image,
        folder: Path,
        registries: Sequence[str],
        on_bytes: Callable[[Pulled], None],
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
        before = await self.sizes()
        with tempfile.TemporaryDirectory(prefix="pull-", dir=folder) as scratch:
            image_id = await self._pull(image, Path(scratch), allowed, is_plain, on_bytes)
        await self.note_use(job, image_id, is_ours=image_id not in before)
        return image_id

    async def note_use(self, job: str, image_id: str, *, is_ours: bool = False) -> None:
        """`is_ours` is for one that has just been stored. Only that can make others give way."""
        async with self._turn:
            ours = self._fetched()
            if is_ours or image_id in ours:
                write_index(self._index, [*(each for each in ours if each != image_id), image_id])
        if is_ours and (await self.sizes()).get(image_id, 0) > self.cache_bytes:
            raise CannotDo(Cause.IMAGE, self.too_large())
        self.wanted[job] = image_id
        if is_ours:
            await self.trim()

    def is_unpacked(self, image_id: str, isolation: Isolation) -> bool:
        return not isolation.has_namespace or (image_id, isolation) in self._unpacked

    async def unpack(
        self,
        image_id: str,
        isolation: Isolation,
        name: str,
        labels: Mapping[str, str],
        on_bytes: Callable[[int], None],
    ) -> None:
        """The first container of an image in a user namespace makes podman copy the image, with other owners."""
        options = [f"--name={name}", *(f"--label={key}={value}" for key, value in labels.items())]
        options += [
            "--replace",
            "--pull=never",
            "--network=none",
            "--image-volume=ignore",
            *identity(isolation),
        ]
        try:
            async with podman_running("create", *options, "--", image_id, "never") as run:
                while await run.goes_on():
                    on_bytes(run.written)
                    if run.quiet_s > STALL_S:
                        raise CannotDo(Cause.SANDBOX, f"podman unpacked nothing for {STALL_S:g} s.")
            if run.error:
                raise CannotDo(Cause.SANDBOX, run.error)
        finally:
            with trio.CancelScope(shield=True):
                await container.remove(name)
        self._unpacked.add((image_id, isolation))

    async def trim(self) -> None:
        """Remove those that were used longest ago. podman refuses to remove one that a container uses."""
        async with self._turn:
            if not (fetched := self._fetched()):
                return
            sizes = await self.sizes()
            kept = [each for each in fetched if each in sizes]
            for image_id in list(kept):
                is_over = sum(sizes[each] for each in kept) > self.cache_bytes
                if is_over and image_id not in self.wanted.values():
                    with suppress(CannotDo):
                        await podman("rmi", image_id)
                        kept.remove(image_id)
                        self._unpacked = {each for each in self._unpacked if each[0] != image_id}
            if kept != fetched:
                write_index(self._index, kept)

    async def _pull(
        self,
        image: Image,
        scratch: Path,
        allowed: list[str],
        is_plain: bool,
        on_bytes: Callable[[Pulled], None],
    ) -> str:
        total: int | None = None

        async def ask_size(proxy: str) -> None:
            nonlocal total
            await trio.sleep(ASK_SIZE_AFTER_S)
            total = await download_size(image, proxy, is_plain=is_plain)

        (scratch / "auth.json").write_text(json.dumps({"auths": {image.registry: _NO_PASSWORD}}))
        options = [
            "--quiet",
            f"--authfile={scratch / 'auth.json'}",
            f"--tls-verify={str(not is_plain).lower()}",
        ]
        with socket.create_server(("127.0.0.1", 0)) as listener:
            # Through the proxy, so that a redirect or a second lookup of the name cannot lead into the LAN.
            proxy = f"http://127.0.0.1:{listener.getsockname()[1]}"
            has_own = any(name.lower() == "https_proxy" for name in os.environ)
            env = {"TMPDIR": str(scratch), "DOCKER_CONFIG": str(scratch)}
            env |= {} if has_own else {"HTTPS_PROXY": proxy, "HTTP_PROXY": proxy}
            pulling = podman_running("pull", *options, "--", f"docker://{image}", env=env)
            async with pulling as run, trio.open_nursery() as nursery:
                nursery.start_soon(serve_proxy, listener, allowed)
                if not has_own:
                    nursery.start_soon(ask_size, proxy)
                failure = await self._watch(
                    run, scratch, lambda pulled: on_bytes(pulled._replace(total=total))
                )
                nursery.cancel_scope.cancel()
        if failure:
            raise failure
        if run.error and _NO_IDS.search(run.error):
            raise CannotDo(
                Cause.SANDBOX, "the seller's machine has no subuid range for the owners of the image's files."
            )
        if run.error:
            cause = Cause.IMAGE if _NO_SUCH.search(run.error) else Cause.STALLED
            raise CannotDo(cause, f"{image} cannot be fetched: {run.error}")
        return run.output

    async def _watch(
        self, run: PodmanRun, scratch: Path, on_bytes: Callable[[Pulled], None]
    ) -> CannotDo | None:
        """podman shows bytes only to a terminal, but it downloads into `scratch`, and the kernel counts its writes."""
        sizes: dict[Path, int] = {}
        while await run.goes_on():
            with suppress(OSError):
                sizes |= {path: path.stat().st_size for path in scratch.glob("*/*")}
            fetched, written = sum(sizes.values()), run.written
            # Each byte is written as it arrives, again into a pipe, and once more unpacked.
            on_bytes(Pulled(fetched, max(0, written - fetched - 2**20) // 2))
            if fetched > self.cache_bytes or written > 3 * self.cache_bytes + 2**20:
                return CannotDo(Cause.IMAGE, self.too_large())
            if run.quiet_s > STALL_S:
                return CannotDo(Cause.STALLED, f"nothing of the image arrived for {STALL_S:g} s.")
        return None

    def too_large(self) -> str:
        return f"the image is larger than the {self.cache_bytes // 2**20} MiB that this seller keeps."

    def _fetched(self) -> list[str]:
        try:
            return [str(each) for each in json.loads(self._index.read_bytes())]
        except (FileNotFoundError, ValueError):
            return []

    async def sizes(self) -> dict[str, int]:
        return {
            each["Id"]: each["Size"] for each in json.loads(await podman("images", "--all", "--format=json"))
        }
