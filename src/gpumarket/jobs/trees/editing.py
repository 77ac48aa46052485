"""Making a tree from other trees, without writing any of them to a disk."""

import os
from collections.abc import Iterable

from gpumarket.jobs.folder import MAX_DEPTH, Entry, Parts
from gpumarket.jobs.transfer import kinds_differ
from gpumarket.jobs.trees.nodes import Builder, Item
from gpumarket.jobs.trees.objects import Objects
from gpumarket.records.errors import BadInput, CannotDo, printable, quoted


def folder_of(objects: Objects, entries: Iterable[Item]) -> Item:
    builder = Builder("folder", objects.add)
    for entry in sorted(entries, key=lambda entry: entry.name):
        builder.add(entry)
    folder = builder.finish()
    objects.commit()
    return folder


def item_at(root: Item, path: Parts, objects: Objects) -> Item:
    if not (item := objects.find(root, map(os.fsencode, path))):
        raise CannotDo("not_found", f"it has no {quoted('/'.join(path))}.")
    if item.kind == "link":
        raise CannotDo("file", f"it is a link to {printable(os.fsdecode(item.digest))[:200]}. Name that.")
    return item


def with_copy(old: Item, path: Parts, new: Item, objects: Objects, *, is_a_file: bool) -> Item:
    """Copies `new` to that path of `old`, as `cp` does. With `is_a_file`, `new` is a folder with only that file."""
    there = objects.find(old, map(os.fsencode, path))
    if is_a_file and not (there and there.kind == "folder"):
        (new,) = objects.leaves(new)
    if len(path) + _depth(objects, new) > MAX_DEPTH or any(len(os.fsencode(name)) > 255 for name in path):
        raise BadInput(f"a path may have {MAX_DEPTH} steps, each of up to 255 bytes.")
    for name in reversed(path):
        new = folder_of(objects, [new._replace(name=os.fsencode(name), mode=new.mode or 0o755)])
    return _merged(objects, old, new)


def _depth(objects: Objects, item: Item) -> int:
    entries = objects.leaves(item) if item.kind == "folder" else ()
    return max((1 + _depth(objects, entry) for entry in entries), default=0)


def _merged(objects: Objects, old: Item, new: Item) -> Item:
    entries = {entry.name: entry for entry in objects.leaves(old)}
    for entry in objects.leaves(new):
        if (there := entries.get(entry.name)) and (there.kind == "folder") != (entry.kind == "folder"):
            raise kinds_differ(Entry((os.fsdecode(entry.name),), entry.kind))
        if there and entry.kind == "folder":
            entry = Item(*_merged(objects, there, entry)[:4], *there[4:])
        entries[entry.name] = entry
    return folder_of(objects, entries.values())
