"""AMD's cards, in a tree laid out as the kernel's documentation of amdgpu describes."""

import shutil

import pytest

from gpumarket.machine.amd import amd_finders
from gpumarket.machine.sensors import Unusable


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{text}\n")


def add_card(root, number, **changes):
    device = root / f"sys/devices/0000:0{number}:00.0"
    sensors = {
        "temp1_input": 51_000,
        "temp1_crit": 100_000,
        "power1_average": 35 * 10**6,
        "power1_cap": 303 * 10**6,
    }
    usual = {"vendor": "0x1002", "device": "0x744c", "revision": "0xc8", "gpu_busy_percent": 3}
    memory = {"mem_info_vram_total": 24_560 * 2**20, "mem_info_vram_used": 700 * 2**20}
    write(device, usual | memory | {f"hwmon/hwmon2/{key}": value for key, value in sensors.items()} | changes)
    (node := root / f"sys/class/drm/renderD{128 + number}").mkdir(parents=True)
    (node / "device").symlink_to(device)
    return device


@pytest.fixture
def root(tmp_path):
    names = "744C,\tC8,\tAMD Radeon RX 7900 XTX\n744C,\tCC,\tAMD Radeon RX 7900 XT"
    write(tmp_path, {"usr/share/libdrm/amdgpu.ids": names, "proc/uptime": 1})
    return tmp_path


def test_cards_are_told_apart_by_revision_and_other_graphics_are_passed_over(root):
    add_card(root, 0)
    add_card(root, 1, vendor="0x8086")
    add_card(root, 2, revision="0xcc", mem_info_vram_total=20_464 * 2**20)
    add_card(root, 3, device="0x164e", mem_info_vram_total=2**29)
    *finders, integrated = amd_finders(root)
    cards = [sensor.card for find in finders for sensor in find()]
    assert [(card.name, card.vram_mb, card.power_limit_w, card.devices[1]) for card in cards] == [
        ("AMD Radeon RX 7900 XTX", 24_560, 303, "/dev/dri/renderD128"),
        ("AMD Radeon RX 7900 XT", 20_464, 303, "/dev/dri/renderD130"),
    ]
    with pytest.raises(Unusable, match="integrated"):
        integrated()


def test_a_process_is_metered_once_however_often_it_has_the_card_open(root):
    def account(busy_ns):
        text = f"drm-client-id:\t9\ndrm-memory-vram:\t3145728 KiB\ndrm-engine-gfx:\t{busy_ns} ns"
        write(root / "proc/77/fdinfo", {"4": text, "5": text})

    add_card(root, 0)
    (root / "proc/77/fd").mkdir(parents=True)
    for descriptor in "45":
        (root / "proc/77/fd" / descriptor).symlink_to("/dev/dri/renderD128")
    account(10**15)
    (sensor,) = amd_finders(root)[0]()
    reading, uses = sensor.read()
    assert (tuple(reading.gauges), reading.slowdown_c, uses) == (
        (3, 700, 24_560, 51, 35),
        100,
        [(77, 0, 0, 3072)],
    )
    account(2 * 10**15)
    assert sensor.read()[1] == [(77, 100, 0, 3072)]


def test_a_new_error_and_a_card_that_leaves_the_bus_are_reported(root):
    device = add_card(root, 0, **{"ras/umc_err_count": "ue: 1\nce: 9"})
    (sensor,) = amd_finders(root)[0]()
    assert sensor.read()[0].error is None
    write(device, {"ras/umc_err_count": "ue: 2\nce: 9"})
    assert "could not be corrected" in sensor.read()[0].error
    shutil.rmtree(device)
    assert sensor.read()[0].is_gone
