"""One job's trees at the buyer: it sends them to a seller, and brings home its checkpoints and its volumes."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import trio
from attrs import define

from gpumarket.jobs.checkpoint import Checkpoints, remove_tree
from gpumarket.jobs.folder import Folder
from gpumarket.jobs.transfer import Progress, naming_the_file
from gpumarket.jobs.trees.checkout import Checkout
from gpumarket.jobs.trees.fetching import fetch, offered
from gpumarket.jobs.trees.nodes import Item
from gpumarket.jobs.trees.objects import Damaged, Marks
from gpumarket.jobs.trees.offering import offer
from gpumarket.jobs.trees.snapshot import Snapshot
from gpumarket.jobs.trees.store import Pin, TreeStore
from gpumarket.jobs.wire import Wire
from gpumarket.lease.jobs.job import CHECKPOINT, IMAGE
from gpumarket.lease.jobs.mounts import mount_name
from gpumarket.lease.jobs.trees import KEPT_CHECKPOINTS, Saved, Sent, Tree
from gpumarket.node.buyer_jobs.job_client import JobClient
from gpumarket.node.buyer_jobs.job_history import JobHistory, Part
from gpumarket.node.buyer_jobs.job_record import JobRecord
from gpumarket.node.buyer_jobs.snapshots import Snapshots, root_of, tree_of
from gpumarket.node.buyer_jobs.volumes import Volume, Volumes
from gpumarket.ports.clock import Clock
from gpumarket.ports.network import NoAnswer
from gpumarket.records.errors import BadInput, CannotDo

_LARGE_BYTES, _SLIGHT_BYTES = 2**24, 2**16
_WORDS = {IMAGE: "image", "in": "inputs"}


@define(eq=False, slots=False)
class JobFiles:
    """A tree is pinned before the job's row names it. The newest checkpoint is also kept as a plain folder."""

    _clock: Clock
    _trees: TreeStore
    _snapshots: Snapshots
    _volumes: Volumes
    _history: JobHistory
    _job_folder: Path
    _record: JobRecord

    def __attrs_post_init__(self) -> None:
        self._folder = self._job_folder / self._record.run.id
        self._copies = Checkpoints(self._folder / "checkpoint")
        self._mirrored: Tree | None = None
        self._tidying = trio.Lock()
        self._shared: dict[str, Marks] = {}  # By tree, while a transfer of it is unfinished.

    def parts(self) -> list[Part]:
        """The image first, since the seller unpacks it while the rest arrives."""
        run = self._record.run
        found = [Part(name, what, run.trees[name]) for name, what in _WORDS.items() if name in run.trees]
        for at, source in enumerate(run.order.sources):
            if source.volume:
                found.append(self._volume_part(at, Volume(run.token, source.volume)))
            else:
                found.append(Part(mount_name(at), "data", run.trees[mount_name(at)]))
        return found + [self._checkpoint_part(saved.tree) for saved in run.checkpoints[run.skipped :][:1]]

    async def prepare(self) -> None:
        """For a new seller. A job that an earlier release ordered has only folders so far."""
        run = self._record.run
        if (run.order.inputs and not run.trees) or (not run.checkpoints and self._copies.latest()):
            found = await self._snapshots.take(run.order, run.token, Progress(), run.trees, run)
            self._record.save(trees=found.trees, checkpoints=found.checkpoints)
        self._forget_seller()
        for _, volume in self._written():
            await self._volumes.claim(volume, self._record.run.id)

    async def send(self, client: JobClient, part: Part, progress: Progress) -> None:
        began_ms, before, root = self._clock.steady_ms(), progress.moved, root_of(part.sent.tree)
        try:
            with self._trees.holding(root):
                await (self._offer if client.terms.trees else self._put)(client, part, root, progress)
        except Damaged:
            with suppress(CannotDo):
                await self._trees.scrub()
            raise CannotDo(
                "input", f"this node's copy of the {part.what} is damaged. Order the job again."
            ) from None
        finally:
            if part.name != CHECKPOINT:
                self._record.sent_bytes += progress.moved - before
        self._history.note_transfer(progress.moved - before, self._clock.steady_ms() - began_ms)
        self._note_placed(client, part)

    async def copy_checkpoint(self, client: JobClient, progress: Progress) -> None:
        run = self._record.run
        kept = run.checkpoints[run.skipped :]
        if not client.terms.trees:
            return await self._copy_old_checkpoint(client)
        slot = self._checkpoint_part(Tree("", 0, 0)).sent.slot
        async with client.open(
            "give", name=CHECKPOINT, slot=slot, unless=kept[0].state if kept else None
        ) as wire:
            if "root" not in (head := await wire.hear()):
                return None
            with self._trees.holding(root := offered(head, 2 * client.disk_bytes)):
                await self._fetch(wire, CHECKPOINT, root, [each.tree for each in kept], progress)
                # A script may write its settings beside its checkpoint as it starts, and then fail on that.
                is_slight = bool(kept) and root.size > _LARGE_BYTES and progress.moved < _SLIGHT_BYTES
                core = (kept[0].core if is_slight else None) or head.text("core")
                await self._add_checkpoint(root, head.text("state"), core)
                with suppress(NoAnswer):
                    await wire.tell(over=True, done=root.size)
        return self._note_placed(client, self._checkpoint_part(tree_of(root)))

    async def borrow_checkpoint(self, tree: Tree) -> None:
        """Takes another job's checkpoint as this job's."""
        with self._trees.holding(root := root_of(tree)):
            await self._trees.pin(Pin(f"job/{self._record.run.id}/{tree.digest}", root, self._clock.now_ms()))
            await self._keep((Saved(tree, 0),), skipped=0)

    async def copy_volumes(self, client: JobClient, progress: Progress) -> bool:
        """Whether one has changed. One that cannot be copied does not hold the others back."""
        has_changed, failures = False, list[CannotDo]()
        for at, volume in self._written():
            try:
                has_changed |= await self._copy_volume(client, at, volume, progress)
            except CannotDo as error:
                failures.append(error)
        if failures:
            raise failures[0]
        return has_changed

    async def tidy(self, *, keeping: int = KEPT_CHECKPOINTS) -> None:
        """Brings the plain folder up to the newest checkpoint, and frees the room of those that were dropped."""
        async with self._tidying:
            if len((run := self._record.run).checkpoints) > keeping:
                await self._keep(run.checkpoints[:keeping])
            if run.checkpoints and (tree := run.checkpoints[0].tree) != self._mirrored:
                place, self._mirrored = self._copies.latest() or self._folder / "checkpoint/next", None
                await self._write(root_of(tree), place)
                with naming_the_file():
                    place.rename(place.with_name(place.name.replace("next", "1")))
                self._mirrored = tree
            if not run.state.is_final:  # Or its user would wait for this.
                await self._trees.tidy()

    def setup_digest(self) -> str:
        """With its token, so that no token starts on what the owner or another token has set up."""
        run = self._record.run
        return self._snapshots.slot(run.token) + self._snapshots.slot(run.setup_files)

    async def _copy_volume(self, client: JobClient, at: int, volume: Volume, progress: Progress) -> bool:
        name, _, (tree, slot, *_) = self._volume_part(at, volume)
        async with client.open("give", name=name, slot=slot, unless=tree.digest) as wire:
            if "root" not in (head := await wire.hear()):
                return False
            with self._trees.holding(root := offered(head, 2 * client.disk_bytes)):
                await self._fetch(wire, name, root, [tree], progress)
                await self._volumes.update(volume, root, self._record.run.id)
                with suppress(NoAnswer):
                    await wire.tell(over=True, done=root.size)
        self._note_placed(client, self._volume_part(at, volume))
        return True

    async def _write(self, root: Item, place: Path) -> None:
        try:
            with self._trees.holding(root):
                await self._trees.run(Checkout(root, Folder.at(place), Progress(), mirror=True).write)
        except BadInput as error:
            raise CannotDo("bad_answer", f"a seller sent what it may not: {error}") from None

    async def _offer(self, client: JobClient, part: Part, root: Item, progress: Progress) -> None:
        async with client.open("take", name=part.name, slot=part.sent.slot) as wire:
            await offer(wire, self._trees, root, progress)

    async def _put(self, client: JobClient, part: Part, root: Item, progress: Progress) -> None:
        """File by file, for a seller that knows no trees."""
        place = self._folder / "sending"
        await self._write(root, place)
        await client.put(place, part.name, progress)
        await remove_tree(place)

    async def _fetch(
        self, wire: Wire, name: str, root: Item, earlier: list[Tree], progress: Progress
    ) -> None:
        if name not in self._shared:
            shared = Marks()
            await self._trees.run(lambda objects: objects.mark(map(root_of, earlier), shared))
            self._shared[name] = shared
        before = progress.moved
        try:
            await fetch(wire, self._trees, root, progress, self._shared[name])
        except Damaged:
            await self._trees.scrub()
            raise CannotDo("changed", "this node's earlier copy was damaged, and is fetched again.") from None
        finally:
            self._record.received_bytes += progress.moved - before
        self._shared.pop(name).close()

    async def _copy_old_checkpoint(self, client: JobClient) -> None:
        async with client.open("checkpoint", unless=self._copies.state) as wire:
            is_new = await self._copies.receive(wire, client.disk_bytes)
        if is_new and (folder := self._copies.latest()):
            state, self._copies.state = self._copies.state, None  # Until it is a tree too.
            async with self._trees.building():
                root = await self._trees.run(Snapshot(Folder.at(folder), Progress()).take)
                await self._add_checkpoint(root, None, root.digest.hex())
            self._copies.state, self._mirrored = state, tree_of(root)

    async def _add_checkpoint(self, root: Item, state: str | None, core: str) -> None:
        """One that differs from the last only in its logs takes that one's place."""
        run, tree = self._record.run, tree_of(root)
        kept = run.checkpoints[run.skipped :]
        is_new = not kept or not (kept[0].core == core or kept[0].tree == tree)
        saved = Saved(tree, (kept[0].number if kept else 0) + is_new, state, core)
        await self._trees.pin(Pin(f"job/{run.id}/{tree.digest}", root, self._clock.now_ms()))
        if is_new:
            await self._keep((saved, *kept)[:KEPT_CHECKPOINTS], skipped=0, is_resumed=False)
        else:
            await self._keep((*run.checkpoints[: run.skipped], saved, *kept[1:]))

    async def _keep(self, checkpoints: tuple[Saved, ...], **changes: Any) -> None:
        self._record.save(checkpoints=checkpoints, **changes)
        pins = self._trees.pins(f"job/{self._record.run.id}/")
        kept = {each.tree for each in checkpoints}
        await self._trees.pin(
            dropping=[pin.name for pin in pins if tree_of(pin.root) not in kept], durably=False
        )

    def _forget_seller(self) -> None:
        while self._shared:
            self._shared.popitem()[1].close()

    def _note_placed(self, client: JobClient, part: Part) -> None:
        if client.terms.trees and not self._record.run.order.spec.no_cache:
            self._history.note_tree(client.seller, part.sent)

    def _written(self) -> list[tuple[int, Volume]]:
        run = self._record.run
        sources = enumerate(run.order.sources)
        return [
            (at, Volume(run.token, each.volume))
            for at, each in sources
            if each.volume and each.mount.is_writable
        ]

    def _volume_part(self, at: int, volume: Volume) -> Part:
        sent = Sent(tree_of(self._volumes.pin(volume).root), self._snapshots.slot(volume.pin_name))
        return Part(mount_name(at), "volume", sent)

    def _checkpoint_part(self, tree: Tree) -> Part:
        run = self._record.run
        slot = self._snapshots.slot(CHECKPOINT, run.token, run.order.inputs, str(run.order.spec.image))
        return Part(CHECKPOINT, CHECKPOINT, Sent(tree, slot))
