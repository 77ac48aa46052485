"""Detection and readings: the real probe and the real nvidia-ml-py, over a library that is built here."""

import os
from contextlib import closing

import psutil
import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from gpumarket.machine.rig import LocalRig
from gpumarket.market.listing import Choices, offers_to_sell
from gpumarket.node.owner.detected import by_model, written_offer
from gpumarket.ports.rig import Patience, User
from sim.fakes.nvml import GPU_IS_LOST, Nvml, geforce

A100 = {"name": "NVIDIA A100-SXM4-80GB", "total_mb": 81_920, "limit_mw": 400_000}


@pytest.fixture
def install(nvml, monkeypatch):
    def install(*cards):
        library = nvml(*cards)
        for name, value in library.env.items():
            monkeypatch.setenv(name, value)
        return library

    monkeypatch.delenv("WSL_DISTRO_NAME", raising=False)
    return install


@pytest.fixture
def rig():
    with closing(LocalRig()) as made:
        yield made


async def survey(rig):
    """A developer's own AMD card is left out."""
    found = await rig.survey()
    cards = tuple(card for card in found.cards if card.vendor == "NVIDIA")
    return found._replace(cards=cards, problems=tuple(p for p in found.problems if "AMD" not in p))


async def gpu_blocks(rig):
    found = await survey(rig)
    written = [
        written_offer(key, cards, found.host, (4, 8192), 300_000)
        for key, cards in by_model(found.cards).items()
    ]
    assert len(offers_to_sell(written, Choices(), 0)) == len(written)
    return {offer["id"]: offer["gpu"] for offer in written}


async def look_until(rig, count, is_wanted, programs=()):
    cards = {f"nvidia.com/gpu={n}": Nvml.uuid(n) for n in range(count)}
    with trio.fail_after(60):
        while True:
            look = await rig.look(cards, programs)
            if is_wanted(readings := [look.readings.get(device) for device in cards]):
                return readings
            await trio.sleep(0.05)


async def test_one_geforce_card(install, rig):
    install(geforce())
    assert await gpu_blocks(rig) == {
        "rtx-4090": {
            "model": "NVIDIA GeForce RTX 4090",
            "vendor": "NVIDIA",
            "count": 1,
            "vram_mb": 24_564,
            "access": "passthrough",
            "driver": "580.65.06",
            "runtime": "CUDA 13.0",
        }
    }


async def test_a_mixed_rig_has_one_offer_for_each_model_and_size(install, rig):
    linked = [geforce(name="NVIDIA GeForce RTX 3090", link0=Nvml.bus(1 - n)) for n in range(2)]
    small = [geforce(name="NVIDIA GeForce RTX 3060", total_mb=size) for size in (8192, 12_288)]
    install(*linked, geforce(), *small, geforce(), geforce())
    found = {
        key: (gpu.get("range", {}).get("max"), gpu.get("interconnect"))
        for key, gpu in (await gpu_blocks(rig)).items()
    }
    assert found == {
        "rtx-3090": (2, "nvlink"),
        "rtx-4090": (3, "pcie"),
        "rtx-3060-8gb": (None, None),
        "rtx-3060-12gb": (None, None),
    }


@pytest.mark.parametrize(
    ("ends", "named"), [(["switch"] * 4, "nvswitch"), ([Nvml.bus(n) for n in (1, 0, 3, 2)], "pcie")]
)
async def test_a_link_counts_only_if_it_joins_every_pair(install, rig, ends, named):
    install(*(geforce(**A100, link0=end) for end in ends))
    assert (await gpu_blocks(rig))["a100-sxm4-80gb"]["interconnect"] == named


async def test_a_vgpu_is_not_listed_as_a_whole_card(install, rig):
    install(geforce(name="NVIDIA A10-4Q", total_mb=4096))
    assert (await gpu_blocks(rig))["a10-4q"]["access"] == "vgpu"


async def test_only_a_card_that_shares_the_hosts_memory_is_listed_with_that(install, rig):
    install(geforce(name="NVIDIA GB10", total_mb=None), geforce(total_mb=None))
    assert [card.vram_mb for card in (await survey(rig)).cards] == [
        psutil.virtual_memory().total // 2**20,
        None,
    ]


async def test_a_card_in_mig_mode_is_sold_as_its_slices(install, rig):
    sizes = {"1g.10gb": 9728, "3g.40gb": 40_192}
    slices = [
        {"name": f"{A100['name']} MIG {p}", "total_mb": sizes[p]} for p in ("1g.10gb", "3g.40gb", "1g.10gb")
    ]
    install(geforce(**A100, mig=1, slices=slices), geforce(**A100, mig=0), geforce(**A100, mig=1))
    blocks = (await gpu_blocks(rig)).values()
    assert [(g["access"], g.get("profile"), g["vram_mb"], g.get("range", {}).get("max")) for g in blocks] == [
        ("mig", "1g.10gb", 9728, 2),
        ("mig", "3g.40gb", 40_192, None),
        ("passthrough", None, 81_920, None),
    ]
    found = await survey(rig)
    assert found.cards[1].devices == ("nvidia.com/gpu=MIG-0-1", "nvidia.com/gpu=0:1")
    assert found.problems == ("NVIDIA card 2 is in MIG mode, and has no slices. Make some with nvidia-smi.",)


async def test_what_a_driver_does_not_support_is_left_out_and_never_guessed(install, rig):
    install({"name": "NVIDIA X1"}).set(-1, driver=None, cuda=None)
    assert await gpu_blocks(rig) == {
        "x1": {"model": "NVIDIA X1", "vendor": "NVIDIA", "count": 1, "access": "passthrough"}
    }
    (reading,) = await look_until(rig, 1, all)
    assert (set(reading.gauges), reading.users, reading.error) == ({None}, None, None)


async def test_a_broken_driver_or_card_is_named(install, rig):
    library = install(geforce(all=GPU_IS_LOST), geforce())
    found = await survey(rig)
    assert [card.id for card in found.cards] == [Nvml.uuid(1)]
    assert found.problems == ("NVIDIA card 0 does not work: GPU is lost.",)
    library.set(-1, init="!18")
    assert "Reboot" in (await survey(rig)).problems[0]


async def test_wsl_is_blind_to_programs_and_has_one_name_for_its_card(install, rig, monkeypatch):
    install(geforce())
    monkeypatch.setenv("WSL_DISTRO_NAME", "Ubuntu")
    (card,) = (await survey(rig)).cards
    assert (card.shows_users, card.devices[0]) == (False, "nvidia.com/gpu=all")


async def test_a_reading_names_the_programs_on_the_card(install, rig, program):
    install(geforce()).use(0, (program("C:\\Games\\EldenRing.exe").pid, 6000, 97), (2**22 + 1, 100, 0))
    (reading,) = await look_until(rig, 1, all)
    assert tuple(reading.gauges) == (97, 6500, 24_564, 41, 21)
    assert reading.users == (User("eldenring", 97, 0, 6000), User(None, 0, 0, 100))


async def test_a_browsers_gpu_process_is_known_by_its_options(install, rig, program):
    install(geforce()).use(0, (program("/proc/self/exe --type=gpu-process").pid, 300, 20))
    (reading,) = await look_until(rig, 1, all)
    assert reading.users[0].is_browser and reading.users[0].name != "exe"


async def test_a_card_that_hangs_does_not_silence_the_others(install, rig):
    library = install(geforce(), geforce())
    await look_until(rig, 2, all)
    library.set(0, all="hang")
    library.set(1, celsius=77)
    await look_until(rig, 2, lambda r: not r[0] and r[1] and r[1].gauges.temperature_c == 77)
    library.set(0, all=None)
    assert await look_until(rig, 2, all)


@pytest.mark.parametrize(
    ("change", "words"),
    [({"xid": 79}, "Xid 79"), ({"ecc": 1}, "could not be corrected"), ({"all": GPU_IS_LOST}, "lost")],
)
async def test_an_error_of_the_card_is_reported_and_one_of_a_program_is_not(install, rig, change, words):
    library = install(geforce(ecc=0))
    await look_until(rig, 1, all)
    library.set(0, xid=13, celsius=50)
    errors = []
    await look_until(
        rig, 1, lambda r: r[0] and not errors.append(r[0].error) and r[0].gauges.temperature_c == 50
    )
    assert not any(errors)
    library.set(0, **change)
    (reading,) = await look_until(rig, 1, lambda r: r[0] and r[0].error)
    assert words in reading.error


async def patient_look(rig, meanwhile, within_ms=600_000, programs=()):
    """Does that once the look is under way."""
    await look_until(rig, 1, all, programs)
    cards, looks = {"nvidia.com/gpu=0": Nvml.uuid(0)}, []

    async def look():
        looks.append(await rig.look(cards, programs, Patience(within_ms, 20, dict.fromkeys(cards, 80))))

    with trio.fail_after(60):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(look)
            await wait_all_tasks_blocked()
            meanwhile()
    # On a busy machine a late reading ends its patience too, and the next look brings that reading.
    return looks[0].readings.get("nvidia.com/gpu=0"), looks[0].programs


@pytest.mark.parametrize(
    ("change", "shows"),
    [
        ({"processes": f"{os.getpid()}:1000:90:0"}, lambda reading: reading.users),
        ({"celsius": 81}, lambda reading: reading.gauges.temperature_c == 81),
        ({"ecc": 1}, lambda reading: reading.error),  # Only one reading ever shows it.
    ],
)
async def test_a_patient_look_ends_with_the_first_reading_that_is_not_calm(install, rig, change, shows):
    library = install(geforce(ecc=0))
    reading, _ = await patient_look(rig, lambda: library.set(0, **change))
    assert (reading and shows(reading)) or await look_until(rig, 1, lambda r: r[0] and shows(r[0]))


async def test_a_patient_look_ends_when_a_named_program_starts(install, rig, program):
    install(geforce())
    name = f"game{os.getpid()}"
    reading, running = await patient_look(rig, lambda: program(name), programs=[name])
    assert running == {name} or not reading


@pytest.mark.parametrize("end", ["hurry", "time", "hang", "death"])
async def test_a_patient_look_also_ends_when_nothing_stirs_and_the_next_is_fresh(install, rig, end):
    library = install(geforce())
    ends = {
        "hurry": rig.hurry,
        "time": lambda: None,
        "hang": lambda: library.set(0, all="hang"),
        "death": lambda: (rig._probe._process.kill(), setattr(rig, "_renew_s", 0)),
    }
    await patient_look(rig, ends[end], 100 if end == "time" else 600_000)
    library.set(0, all=None, celsius=55)
    await look_until(rig, 1, lambda r: r[0] and r[0].gauges.temperature_c == 55)


async def test_the_nodes_own_process_on_a_card_is_no_user_of_it(install):
    install(geforce()).use(0, (os.getpid(), 20_000, 100), (os.getppid(), 3000, 50))
    own = {os.getpid()}
    with closing(LocalRig(own_pids=lambda: own)) as rig:
        (reading,) = await look_until(rig, 1, lambda found: found[0] and found[0].users)
        assert [user.memory_mb for user in reading.users] == [3000]
        own.clear()  # It has exited, and the driver still lists it.
        (reading,) = await look_until(rig, 1, lambda found: found[0])
        assert [user.memory_mb for user in reading.users] == [3000]
