"""What real jobs need on a machine with no GPU and no registry: an image built here, and harmless CDI devices."""

import io
import json
import os
import secrets
import shutil
import subprocess
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple


class StandIns(NamedTuple):
    image: str
    devices: list[str]  # The nth appears in a container as /dev/gpuN.
    uuids: list[str]  # A detected NVIDIA card with the nth of these appears there too.


def what_is_missing() -> str | None:
    if os.geteuid():
        return "it needs root, to write a CDI spec"
    if not (shutil.which("podman") and (busybox := shutil.which("busybox"))):
        return "it needs podman and busybox-static"
    is_dynamic = subprocess.run(["ldd", busybox], capture_output=True).returncode == 0
    return "it needs busybox-static" if is_dynamic else None


def build_image(name: str, padding: bytes = b"") -> None:
    busybox, archive = shutil.which("busybox") or "", io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.add(Path(busybox).resolve(), "bin/busybox")
        for program in set(subprocess.check_output([busybox, "--list"], text=True).split()) - {"busybox"}:
            link = tarfile.TarInfo(f"bin/{program}")
            link.type, link.linkname = tarfile.SYMTYPE, "busybox"
            tar.addfile(link)
        extra = tarfile.TarInfo("tmp/padding")
        extra.size = len(padding)
        tar.addfile(extra, io.BytesIO(padding))
    subprocess.run(["podman", "import", "-", name], input=archive.getvalue(), capture_output=True, check=True)


@contextmanager
def stand_ins(cards: int = 8) -> Iterator[StandIns]:
    name = f"t{secrets.token_hex(4)}"
    kind, image = f"gpumarket.test/{name}", f"localhost/gpumarket-{name}"
    nodes = {str(n): {"path": f"/dev/gpu{n}", "hostPath": "/dev/zero"} for n in range(cards)}
    by_uuid = {f"GPU-{name}-{n}": node for n, node in nodes.items()}
    with (
        _spec(name, kind, {**nodes, "alias-of-0": nodes["0"]}),
        _spec(f"{name}-nvidia", "nvidia.com/gpu", by_uuid),
    ):
        try:
            build_image(image)
            yield StandIns(image, [f"{kind}={n}" for n in nodes], [*by_uuid])
        finally:
            subprocess.run(["podman", "rmi", "--force", image], capture_output=True)


@contextmanager
def _spec(name: str, kind: str, nodes: dict[str, dict[str, str]]) -> Iterator[None]:
    spec = Path(f"/run/cdi/gpumarket-{name}.json")
    devices = [{"name": key, "containerEdits": {"deviceNodes": [node]}} for key, node in nodes.items()]
    spec.parent.mkdir(exist_ok=True)
    spec.with_suffix(".draft").write_text(
        json.dumps({"cdiVersion": "0.5.0", "kind": kind, "devices": devices})
    )
    spec.with_suffix(".draft").replace(spec)
    try:
        yield
    finally:
        spec.unlink()
