"""Reads an image from the buyer's own podman or Docker into a tree: `config`, and `layer-N` for each layer."""

import json
import posixpath
import shutil
import subprocess
import tarfile
import tempfile
from typing import IO

from gpumarket.jobs.transfer import Progress
from gpumarket.jobs.trees.editing import folder_of
from gpumarket.jobs.trees.known_files import place_of
from gpumarket.jobs.trees.nodes import Item
from gpumarket.jobs.trees.objects import Objects
from gpumarket.jobs.trees.snapshot import add_file
from gpumarket.lease.jobs.job import Cause
from gpumarket.machine.podman import error_text
from gpumarket.records.errors import CannotDo

_ENGINES = ("podman", "docker")
_ANSWERS_WITHIN_S = 60


def export_image(name: str, progress: Progress, objects: Objects) -> Item:
    """One that was read before is known by its id."""
    engine, image_id = _find(name)
    if known := objects.folder_at(place := place_of(f"image {image_id}")):
        return known
    with tempfile.TemporaryFile() as errors:
        command = [engine, "save", image_id]
        with subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=errors
        ) as saving:
            try:
                assert saving.stdout
                root = _read_archive(saving.stdout, progress, objects)
            except (tarfile.TarError, LookupError, ValueError):
                errors.seek(0)
                raise CannotDo(
                    Cause.IMAGE, f"{engine} did not save {name}: {error_text(errors.read())}"
                ) from None
            finally:
                saving.terminate()
    objects.note_folder(place, root)
    objects.commit()
    progress.moved = objects.added_bytes
    return root


def _find(name: str) -> tuple[str, str]:
    if not (engines := [each for each in _ENGINES if shutil.which(each)]):
        raise CannotDo(Cause.IMAGE, "--send-image needs podman or Docker on the node's machine.")
    said = []
    for engine in engines:
        command = [engine, "image", "inspect", "--format={{.Id}}", "--", name]
        try:
            done = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_ANSWERS_WITHIN_S
            )
        except subprocess.TimeoutExpired:
            said.append(f"{engine} did not answer")
            continue
        if not done.returncode:
            return engine, done.stdout.decode().strip()
        said.append(f"{engine} says: {error_text(done.stderr)}")
    raise CannotDo(
        Cause.IMAGE, f"the node's machine has no image {name}. Build or pull it first. {'; '.join(said)}"
    )


def _read_archive(stream: IO[bytes], progress: Progress, objects: Objects) -> Item:
    def count(size: int) -> None:
        progress.done += size

    files: dict[str, Item] = {}
    links: dict[str, str] = {}  # A layer that an image has twice is saved once.
    with tarfile.open(fileobj=stream, mode="r|", bufsize=2**16) as archive:
        for member in archive:
            if member.issym():
                links[member.name] = posixpath.normpath(f"{posixpath.dirname(member.name)}/{member.linkname}")
            elif member.isfile() and (file := archive.extractfile(member)):
                files[member.name] = add_file(objects, file, count)
    manifest = json.loads(b"".join(objects.chunks(files["manifest.json"])))[0]
    named = {"config": manifest["Config"]} | {
        f"layer-{at}": each for at, each in enumerate(manifest["Layers"])
    }
    entries = (
        files[links.get(path, path)]._replace(name=name.encode(), mode=0o644) for name, path in named.items()
    )
    return folder_of(objects, entries)
