import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpumarket.jobs.checkpoint import Checkpoints, send_snapshot
from gpumarket.jobs.folder import TORN, Entry, Folder, stays_inside
from gpumarket.jobs.receiving import Receiver
from gpumarket.jobs.sending import send
from gpumarket.jobs.transfer import Progress
from gpumarket.ports.network import NoAnswer
from gpumarket.records.errors import BadInput, CannotDo
from gpumarket.records.packing import pack, unpack


def tree(path):
    return {
        str(each.relative_to(path)): each.readlink()
        if each.is_symlink()
        else each.is_file() and each.read_bytes()
        for each in path.rglob("*")
    }


def cut_after(frames):
    count = iter(range(frames))

    def on_send(data):
        if next(count, None) is None:
            raise NoAnswer("cut")
        return data

    return on_send


@pytest.fixture
def source(tmp_path):
    (folder := tmp_path / "source").mkdir()
    return folder


@pytest.fixture
def target(tmp_path):
    return tmp_path / "target"


@pytest.fixture
def copy(exchange, source, target):
    async def run(limit=10**9, **more):
        progress = Progress()
        await exchange(
            lambda wire: send(wire, Folder.at(source), Progress()),
            lambda wire: Receiver(wire, Folder.at(target), progress, limit).run(durably=True),
            **more,
        )
        return progress

    return run


async def test_a_tree_arrives_as_it_was_but_for_what_leads_outside(copy, source, target):
    (source / "deep/empty").mkdir(parents=True)
    for number in range(300):
        (source / "deep" / f"{number} é\n").write_text("x" * number)
    (source / os.fsdecode(b"\xff")).touch(0o4755)
    (source / "deep/up").symlink_to("../deep/7 é\n")
    wanted = tree(source)
    (source / "out").symlink_to("..")
    os.mkfifo(source / "pipe")
    progress = await copy()
    assert (tree(target), progress.left_out, progress.files) == (wanted, ["out", "pipe"], 301)
    assert (target / os.fsdecode(b"\xff")).stat().st_mode & 0o7777 == 0o755


def modes(path):
    return {each.name: each.stat().st_mode & 0o7777 for each in path.iterdir()}


async def test_modes_arrive_but_for_what_is_unsafe_and_folders_that_were_there(copy, source, target):
    files = {"key": 0o600, "frozen": 0o444, "tool": 0o6750, "open": 0o666}
    folders = {"private": 0o700, "shut": 0o555, "tmp": 0o1777, "there": 0o700}
    for name, mode in (files | folders).items():
        (source / name).write_text(name) if name in files else (source / name).mkdir()
        (source / name).chmod(mode)
    (target / "there").mkdir(parents=True)
    (target / "there").chmod(0o751)
    await copy()
    changed = {"tool": 0o750, "open": 0o664, "shut": 0o755, "tmp": 0o775, "there": 0o751}
    assert modes(target) == files | folders | changed
    assert (await copy()).moved == 0
    (source / "frozen").chmod(0o400)
    await copy()
    assert modes(target)["frozen"] == 0o400


@pytest.mark.parametrize(
    ("said", "wanted"), [(None, {"tool": 0o755, "key": 0o644}), (0o6002, {"tool": 0o400, "key": 0o400})]
)
async def test_a_sender_may_give_no_mode_or_a_bad_one(copy, source, target, said, wanted):
    def rewrite(data):
        if data[:1] != b"m" or "entries" not in (message := unpack(data[1:])):
            return data
        return b"m" + pack({"entries": [{**each, "mode": said} for each in message["entries"]]})

    (source / "tool").touch(0o700)
    (source / "key").touch(0o600)
    await copy(on_send=rewrite)
    assert modes(target) == wanted


async def test_an_absolute_link_within_the_folder_arrives_as_a_relative_one(exchange, source, target):
    (source / "out/a/b").mkdir(parents=True)
    kept = {"best": "a/b/w", "a/b/near": "w", "a/b/far": "../../best", "a/top": "..", "here": "."}
    links = {"best": "/out/a/b/w", "a/b/near": "/out//a/b/w", "a/b/far": "/out/best", "a/top": "/out/"}
    links |= {"here": "/out", "x": "/outer/w", "y": "/out/../etc", "z": "/checkpoint/w"}
    for name, to in links.items():
        (source / "out" / name).symlink_to(to)
    progress = Progress()
    await exchange(
        lambda wire: send(wire, Folder(source, ("out",)), progress),
        lambda wire: Receiver(wire, Folder.at(target), Progress(), 10**9).run(),
    )
    assert {name: str(to) for name, to in tree(target).items() if to} == kept
    assert progress.left_out == ["x", "y", "z"]


def test_a_users_folder_is_known_by_its_real_path_and_by_the_one_given(source, tmp_path):
    (alias := tmp_path / "alias").symlink_to(source)
    (source / "given").symlink_to(alias / "data")
    (source / "real").symlink_to(source.resolve() / "data")
    assert [entry.target for entry in Folder.at(alias).walk()] == ["", "data", "data"]


async def test_a_transfer_that_was_cut_goes_on_where_it_was(copy, source, target):
    (source / "big").write_bytes(os.urandom(2_000_000))
    with pytest.raises(NoAnswer):
        await copy(on_send=cut_after(7))
    assert not (target / "big").exists()
    assert 0 < (await copy()).moved < 1_100_000
    assert (tree(target), (await copy()).moved) == (tree(source), 0)


async def test_a_file_that_is_spoilt_on_its_way_or_changed_between_tries_is_never_kept(copy, source, target):
    (source / "big").write_bytes(bytes(1_000_000))
    with pytest.raises(CannotDo, match="did not arrive as it was sent"):
        await copy(on_send=lambda data: data[:-1] + b"!" if data[:1] == b"d" else data)
    with pytest.raises(NoAnswer):
        await copy(on_send=cut_after(5))
    (source / "big").write_bytes(os.urandom(1_000_000))
    with pytest.raises(CannotDo, match="did not arrive"):
        await copy()
    assert tree(target) == {}
    await copy()
    assert tree(target) == tree(source)


async def test_a_file_with_the_same_size_and_time_is_still_compared(copy, source, target):
    for text in ("A", "B"):
        (source / "result").write_text(text)
        os.utime(source / "result", (0, 0))
        await copy()
    assert tree(target) == {"result": b"B"}


async def test_too_much_is_refused_before_it_is_sent(copy, source, target):
    (source / "big").write_bytes(bytes(3 * 2**20))
    with pytest.raises(CannotDo, match="more than the 2 MiB"):
        await copy(2 * 2**20)
    assert not target.exists()


def entry(path, kind="file", target=""):
    return {"path": path.encode(), "kind": kind, "size": 0, "mtime": 0, "ns": 0, "target": target.encode()}


@pytest.mark.parametrize(
    "entries",
    [
        [entry("../outside/x")],
        [entry("/x")],
        [entry("", "file")],
        [entry("", "link", "outside")],
        [entry("l", "link", "/")],
        [entry("l", "link", "../outside")],
        [entry("a", "folder"), entry("a/up", "link", ".."), entry("l", "link", "a/up/..")],
        [entry("l", "link", "."), entry("l/deeper", "link", "..")],
        [entry("users-own/x")],
        [entry("users-own", "folder")],
    ],
)
async def test_nothing_that_a_sender_lists_reaches_outside(exchange, tmp_path, target, entries):
    async def hostile(wire):
        await wire.tell(total=0)
        await wire.tell(entries=entries)
        await wire.hear()

    for folder in (target, outside := tmp_path / "outside"):
        folder.mkdir()
    (target / "users-own").symlink_to(outside)
    with pytest.raises((BadInput, CannotDo)):
        await exchange(hostile, lambda wire: Receiver(wire, Folder.at(target), Progress(), 10**9).run())
    assert tree(outside) == {} and sorted(tmp_path.iterdir()) == [outside, target]
    assert all(
        link.resolve().is_relative_to(target) for link in target.rglob("*") if link.name != "users-own"
    )


STEPS = st.lists(st.sampled_from(["a", "b", "c", ".", ".."]), min_size=1, max_size=4).map("/".join)


@given(st.dictionaries(st.sampled_from(["b", "c", "a/b", "a/c", "a/a/b"]), STEPS))
def test_no_chain_of_links_that_pass_leads_outside(tmp_path_factory, links):
    ((top := tmp_path_factory.mktemp("links") / "top") / "a/a").mkdir(parents=True)
    made = [
        path for path, to in links.items() if stays_inside(Entry(tuple(path.split("/")), "link", target=to))
    ]
    for path in made:
        (top / path).symlink_to(links[path])
    assert all((top / path).resolve().is_relative_to(top) for path in made if (top / path).exists())


@pytest.fixture
def checkpoint(exchange, source, target):
    (source / "checkpoint").mkdir()
    copies = Checkpoints(target)

    async def run(**more):
        await exchange(
            lambda wire: send_snapshot(wire, source, copies.state),
            lambda wire: copies.receive(wire, 10**9),
            **more,
        )
        return tree(copies.latest())

    run.copies = copies
    return run


async def test_the_last_whole_checkpoint_stays_until_the_next_is_whole(checkpoint, source, target):
    live = source / "checkpoint"
    for name in ("old", "same", "weights"):
        (live / name).write_bytes(os.urandom(600_000))
    first = await checkpoint()
    inode = (checkpoint.copies.latest() / "same").stat().st_ino
    (live / "old").unlink()
    with (live / "weights").open("wb") as half_written:
        half_written.write(os.urandom(900_000))
        with pytest.raises(CannotDo, match="weights is being written"):
            await checkpoint()
    with pytest.raises(NoAnswer):
        await checkpoint(on_send=cut_after(5))
    assert tree(checkpoint.copies.latest()) == first
    assert await checkpoint() == await checkpoint() == tree(live)
    assert [(each.name, (each / "same").stat().st_ino) for each in target.iterdir()] == [("2", inode)]
    assert [each.name for each in source.iterdir()] == ["checkpoint"]


async def test_a_checkpoint_whose_writer_was_stopped_is_not_copied_though_it_is_closed(checkpoint, source):
    (source / "checkpoint/weights").write_text("whole")
    first = await checkpoint()
    (source / "checkpoint/weights").write_text("ha")
    (source / TORN).touch()
    assert await checkpoint() == first


async def test_a_checkpoint_is_copied_as_it_was_while_the_job_replaces_it(checkpoint, source):
    live = source / "checkpoint"
    (live / "weights").write_text("first")

    def replace_it(data):
        (live / "draft").write_text("second")
        (live / "draft").replace(live / "weights")
        return data

    def rewrite_it(data):
        with (live / "weights").open("a") as file:
            file.write("!")
        return data

    assert await checkpoint(on_send=replace_it) == {"weights": b"first"}
    with pytest.raises(CannotDo, match="changed while"):
        await checkpoint(on_send=rewrite_it)


async def test_a_checkpoint_keeps_its_modes_and_its_link_to_the_latest(checkpoint, source):
    (source / "checkpoint/7.pt").touch(0o600)
    (source / "checkpoint/last").symlink_to("/checkpoint/7.pt")
    assert str((await checkpoint())["last"]) == "7.pt"
    assert modes(checkpoint.copies.latest())["7.pt"] == 0o600


async def test_neither_an_open_log_nor_an_emptied_folder_costs_the_checkpoint(checkpoint, source):
    ((live := source / "checkpoint") / "step").mkdir()
    (live / "step/weights").write_text("whole")
    with (live / "train.log").open("a", buffering=1) as log:
        copied = await checkpoint(on_send=lambda data: (log.write("more\n"), data)[1])
    for name in ("step/weights", "train.log"):
        (live / name).unlink()
    assert copied["step/weights"] == (await checkpoint())["step/weights"] == b"whole"
