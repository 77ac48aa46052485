"""Takes what a job is to run on at the moment of its order, so that its user can go on editing."""

import hashlib
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from itertools import accumulate
from pathlib import Path

from attrs import define

from gpumarket.jobs.checkpoint import Checkpoints
from gpumarket.jobs.folder import Folder
from gpumarket.jobs.ignoring import Ignoring
from gpumarket.jobs.transfer import Progress
from gpumarket.jobs.trees.nodes import Item
from gpumarket.jobs.trees.objects import Objects
from gpumarket.jobs.trees.snapshot import Snapshot
from gpumarket.jobs.trees.store import Pin, TreeStore
from gpumarket.lease.jobs.job import IMAGE
from gpumarket.lease.jobs.mounts import mount_name
from gpumarket.lease.jobs.order import JobOrder, Run
from gpumarket.lease.jobs.trees import Attachments, Saved, Sent, Tree
from gpumarket.ports.clock import Clock
from gpumarket.records.errors import CannotDo
from gpumarket.records.units import DAY_MS

ExportImage = Callable[[str, Progress, Objects], Item]

KEEP_MS = 7 * DAY_MS  # From when the last job that used a tree was still unfinished.

MAX_BYTES_OF_A_TOKEN = 32 * 2**30  # In the snapshots of its finished jobs.

_PREFIX = "sent/"  # A pin's note is the one token that has sent it, if it is not the owner's too.
_OF_A_PACKAGE = (b"pyproject.toml", b"setup.py", b"setup.cfg")


def root_of(tree: Tree) -> Item:
    return Item(bytes.fromhex(tree.digest), tree.size, tree.height, "folder")


def tree_of(root: Item) -> Tree:
    return Tree(root.digest.hex(), root.size, root.height)


@define(eq=False, slots=False)
class Snapshots:
    """Owns the pins of the trees that jobs were ordered with, and drops each a week after its last use."""

    _clock: Clock
    _trees: TreeStore
    _job_folder: Path
    _staged_folder: Path
    _export_image: ExportImage | None
    _salt: bytes  # So that a seller cannot test guesses at a path.

    def slot(self, *names: object) -> str:
        return hashlib.sha256(self._salt + ascii(names).encode()).hexdigest()[:32]

    async def take(
        self,
        order: JobOrder,
        token: str | None,
        progress: Progress,
        kept: Mapping[str, Sent] = {},
        resumed: Run | None = None,
    ) -> Attachments:
        """The trees in `kept` are taken as they are."""
        began_ms, trees = self._clock.steady_ms(), dict[str, Sent]()
        async with self._trees.building():
            for name, slot, read in self._readers(order, token):
                if name in kept:
                    trees[name] = self._still_here(kept[name])._replace(new_bytes=0)
                    continue
                progress.moved, progress.left_out = 0, []
                before = progress.done
                try:
                    root = await self._trees.run(partial(read, progress))
                except BaseException:
                    self._trees.note_garbage(progress.done - before)
                    raise
                trees[name] = Sent(tree_of(root), slot, progress.moved, tuple(progress.left_out))
            checkpoints = await self._checkpoints_of(resumed) if resumed else ()
            await self._keep(
                [*(each.tree for each in trees.values()), *(each.tree for each in checkpoints)], token
            )
        setup_files = None
        if order.spec.setup and "in" in trees:
            setup_files = await self._trees.run(partial(_named_in, order.spec.setup, trees["in"]))
        return Attachments(trees, checkpoints, setup_files, took_ms=self._clock.steady_ms() - began_ms)

    async def _keep(self, trees: Iterable[Tree], token: str | None = None) -> None:
        pins = []
        for tree in trees:
            old = self._trees.pin_of(_PREFIX + tree.digest)
            note = (token or "") if old is None or old.note == token else ""
            pins.append(Pin(_PREFIX + tree.digest, root_of(tree), self._clock.now_ms(), note))
        await self._trees.pin(*pins)

    async def make_room(self, token: str, in_use: Collection[Tree]) -> None:
        """Its oldest snapshots go early, since ordering a job costs it nothing."""
        own = [
            pin for pin in self._trees.pins(_PREFIX) if pin.note == token and tree_of(pin.root) not in in_use
        ]
        own.sort(key=lambda pin: -pin.at_ms)
        totals = accumulate(pin.root.size for pin in own)
        await self._trees.pin(
            dropping=[
                pin.name for pin, total in zip(own, totals, strict=True) if total > MAX_BYTES_OF_A_TOKEN
            ]
        )
        await self._trees.tidy()

    async def prune(self, in_use: Iterable[Tree], keep_ms: int = KEEP_MS) -> None:
        in_use = set(in_use)
        used = (pin for pin in self._trees.pins(_PREFIX) if tree_of(pin.root) in in_use)
        await self._trees.pin(*(pin._replace(at_ms=self._clock.now_ms()) for pin in used))
        before_ms = self._clock.now_ms() - keep_ms
        old = (
            pin
            for pin in self._trees.pins(_PREFIX)
            if pin.at_ms <= before_ms and tree_of(pin.root) not in in_use
        )
        await self._trees.pin(dropping=[pin.name for pin in old])

    def _readers(
        self, order: JobOrder, token: str | None
    ) -> Iterable[tuple[str, str, Callable[[Progress, Objects], Item]]]:
        folders = {mount_name(at): (each.folder, each.mount.path) for at, each in enumerate(order.sources)}
        for name, (folder, place) in {"in": (order.inputs, "/in"), **folders}.items():
            if not folder:
                continue
            # Whoever staged files has left out what it wanted to, and names each upload anew.
            if (path := Path(folder)).is_relative_to(self._staged_folder):
                yield name, self.slot(token, place, str(order.spec.image)), partial(_read, Folder.at(path))
            else:
                filters = (order.exclude, order.gitignore) if name == "in" else ((), False)
                yield name, self.slot(folder, name == "in"), partial(_read, Ignoring(path, *filters).folder())
        if order.image_to_send:
            if not self._export_image:
                raise CannotDo("image", "this node has no images to send.")
            yield (
                IMAGE,
                self.slot(IMAGE, order.image_to_send),
                partial(self._export_image, order.image_to_send),
            )

    def _still_here(self, sent: Sent) -> Sent:
        if not self._trees.pin_of(_PREFIX + sent.tree.digest):
            raise CannotDo(
                "deleted", "the files that it ran on are no longer kept. Give --in and --data again."
            )
        return sent

    async def _checkpoints_of(self, run: Run) -> tuple[Saved, ...]:
        """A job of an earlier release has its checkpoint only as a folder."""
        pinned = {
            pin.root.digest.hex()
            for prefix in (f"job/{run.id}/", _PREFIX)
            for pin in self._trees.pins(prefix)
        }
        if kept := tuple(each for each in run.checkpoints if each.tree.digest in pinned):
            return kept
        if folder := Checkpoints(self._job_folder / run.id / "checkpoint").latest():
            return (Saved(tree_of(await self._trees.run(partial(_read, Folder.at(folder), Progress()))), 1),)
        return ()


def _read(folder: Folder, progress: Progress, objects: Objects) -> Item:
    return Snapshot(folder, progress).take(objects)


def _named_in(command: str, inputs: Sent, objects: Objects) -> str | None:
    """A digest of the files that it names, so that a changed requirements.txt is installed again.

    A folder, as in `pip install .`, stands for that project and for the files that say what it needs."""
    named = []
    for word in re.findall(r"[^\s;&|<>()\[\]='\"]+", command)[:256]:
        steps = [
            step.encode() for step in re.sub("^/in(/|$)", "./", word).split("/") if step not in ("", ".")
        ]
        found = (
            None
            if word.startswith("/") and not word.startswith("/in")
            else objects.find(root_of(inputs.tree), steps)
        )
        if found and found.kind == "folder":
            named += [
                inputs.slot,
                *(each.digest.hex() for each in objects.leaves(found) if each.name in _OF_A_PACKAGE),
            ]
        elif found and found.kind == "file":
            named.append(found.digest.hex())
    return hashlib.sha256(" ".join(named).encode()).hexdigest() if named else None
