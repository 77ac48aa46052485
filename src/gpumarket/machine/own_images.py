"""Images that belong to one buyer: those that it sent, and those that its set-up commands made.

They have no name in podman's store, so no other buyer can ask for one.
"""

import hmac
import json
import secrets
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from gzip import BadGzipFile
from pathlib import Path

import trio
from backports.zstd import ZstdError

from gpumarket.lease.jobs.job import Cause
from gpumarket.machine import layer_owners
from gpumarket.machine.image_layout import lay_out
from gpumarket.machine.images import STALL_S, Images, write_index
from gpumarket.machine.job_options import BASE_LABEL, ImageConfig
from gpumarket.machine.podman import error_text, over_all_users, podman
from gpumarket.machine.podman_run import podman_running
from gpumarket.records.errors import BadInput, CannotDo


class OwnImages:
    """Finds them by a key, which is the buyer's public key and then what the image was made from."""

    def __init__(self, index: Path, images: Images) -> None:
        self._index = index
        self._images = images

    async def find(self, job: str, key: str) -> str | None:
        if image_id := self._known().get(key):
            with suppress(CannotDo):
                await podman("image", "exists", image_id)
                await self._images.note_use(job, image_id)
                return image_id
        return None

    async def load(self, job: str, key: str, job_folder: Path, on_bytes: Callable[[int], None]) -> str:
        name, layout = f"localhost/gpumarket-sent:{secrets.token_hex(16)}", job_folder / "layout"
        try:
            salt = hmac.digest(self._secret(), key.partition(" ")[0].encode(), "sha256")
            await trio.to_thread.run_sync(lay_out, job_folder, layout, name, salt, self._images.cache_bytes)
        except (
            BadInput,
            ValueError,
            FileNotFoundError,
            EOFError,
            BadGzipFile,
            zlib.error,
            ZstdError,
        ) as error:
            raise CannotDo(Cause.IMAGE, f"what was sent is no image: {error}") from None
        pull = ("pull", "--quiet", "--", f"oci:{layout}:{name}")
        image_id = await self._run(*pull, scratch=job_folder, on_bytes=on_bytes, cause=Cause.IMAGE)
        await self._keep(job, key, image_id)
        await podman("untag", image_id)
        return image_id

    async def commit(self, job: str, key: str, container: str, base: ImageConfig, scratch: Path) -> str:
        """The new image is run as its base is, whatever the container was told to do."""
        changes = {
            "CMD": '["true"]',  # In place of the set-up command, with its variables.
            "LABEL": f"{BASE_LABEL}={json.dumps([base.entrypoint, base.command]).encode().hex()}",
            "USER": base.user or "0",
            "WORKDIR": base.workdir or "/",
        }
        options = [f"--change={name}={value}" for name, value in changes.items()]
        image_id = await self._run("commit", "--quiet", *options, container, scratch=scratch)
        await _mend_owners(container, image_id)
        await self._keep(job, key, image_id)
        return image_id

    async def forget(self, start: str) -> None:
        """Those whose keys begin so, unless a job has them. The newest first, since it may build on another."""
        for key, image_id in reversed(self._known().items()):
            if key.startswith(start) and image_id not in self._images.wanted.values():
                with suppress(CannotDo):
                    await podman("rmi", "--ignore", "--no-prune", image_id)
                    self._save({each: found for each, found in self._known().items() if each != key})

    async def sizes(self) -> dict[str, int]:
        sizes = await self._images.sizes() if self._known() else {}
        return {key: sizes[image_id] for key, image_id in self._known().items() if image_id in sizes}

    async def _keep(self, job: str, key: str, image_id: str) -> None:
        sizes = await self._images.sizes()
        self._save({each: found for each, found in self._known().items() if found in sizes} | {key: image_id})
        await self._images.note_use(job, image_id, is_ours=True)

    async def _run(
        self,
        *arguments: str,
        scratch: Path,
        on_bytes: Callable[[int], None] = lambda _: None,
        cause: str = Cause.SANDBOX,
    ) -> str:
        async with podman_running(*arguments, env={"TMPDIR": str(scratch)}) as run:
            while await run.goes_on():
                on_bytes(run.written // 3)
                if run.written > 4 * self._images.cache_bytes + 2**20:
                    raise CannotDo(Cause.IMAGE, self._images.too_large())
                if run.quiet_s > STALL_S:
                    raise CannotDo(Cause.SANDBOX, f"podman wrote nothing of the image for {STALL_S:g} s.")
        if run.error:
            raise CannotDo(cause, f"the image cannot be stored: {run.error}")
        return run.output

    def _secret(self) -> bytes:
        if not (path := self._index.with_suffix(".salt")).exists():
            path.write_bytes(secrets.token_bytes(32))
        return path.read_bytes()

    def _known(self) -> dict[str, str]:
        try:
            return dict(json.loads(self._index.read_bytes()))
        except (FileNotFoundError, ValueError):
            return {}

    def _save(self, known: dict[str, str]) -> None:
        write_index(self._index, known)


async def _mend_owners(container: str, image_id: str) -> None:
    (made,), (image,) = [
        json.loads(await podman(kind, "inspect", name))
        for kind, name in (("container", container), ("image", image_id))
    ]
    if mappings := made["HostConfig"].get("IDMappings"):
        folders = (each["GraphDriver"]["Data"]["UpperDir"] for each in (made, image))
        command = over_all_users(
            sys.executable, "-I", "-S", layer_owners.__file__, *folders, json.dumps(mappings)
        )
        if (done := await trio.run_process(command, capture_stderr=True, check=False)).returncode:
            raise CannotDo(
                Cause.SANDBOX, f"the set-up's files cannot be given back: {error_text(done.stderr)}"
            )
