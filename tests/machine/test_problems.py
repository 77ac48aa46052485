"""Mends for machines other than this one, whose files are laid out here."""

import json

import pytest

from gpumarket.machine import cdi, distribution, problems
from gpumarket.machine.checkup import examine_sandbox
from gpumarket.machine.podman import error_text

DEVICE = "nvidia.com/gpu=0"


@pytest.fixture
def spec(tmp_path, monkeypatch):
    """In /run/cdi, with a node that is root's and video's."""
    (folder := tmp_path / "run/cdi").mkdir(parents=True)
    (node := tmp_path / "nvidia0").touch()
    devices = [{"name": "0", "containerEdits": {"deviceNodes": [{"path": str(node)}]}}]
    (folder / "nvidia.json").write_text(
        json.dumps({"cdiVersion": "0.7.0", "kind": "nvidia.com/gpu", "devices": devices})
    )
    monkeypatch.setattr(cdi, "_FOLDERS", [folder])
    return str(node)


@pytest.mark.parametrize(
    ("release", "mend"),
    [
        ({"ID": "debian"}, "sudo apt install podman crun uidmap catatonit dbus-user-session"),
        ({"ID": "linuxmint", "ID_LIKE": "ubuntu"}, "sudo apt install podman crun uidmap"),
        ({"ID": "fedora"}, "sudo dnf install podman"),
        ({"ID": "cachyos", "ID_LIKE": "arch"}, "sudo pacman -S podman crun"),
        ({"ID": "nixos"}, "Install podman with"),
    ],
)
async def test_with_no_podman_each_distribution_gets_its_own_command(spec, monkeypatch, release, mend):
    monkeypatch.setattr(distribution.platform, "freedesktop_os_release", lambda: release)
    monkeypatch.setenv("PATH", "/nonexistent")
    found = (await examine_sandbox([DEVICE]))[0]
    assert (found.check, found.result) == ("podman", "failed") and found.mend.startswith(mend)
    assert (await examine_sandbox([]))[0].result == "warning"


async def test_selinux_is_blamed_only_while_it_enforces_and_forbids_devices(spec, tmp_path, monkeypatch):
    monkeypatch.setattr(problems, "_SELINUX", tmp_path)
    (tmp_path / "booleans").mkdir()
    blamed = []
    for enforce, allowed in (("1", "0 0"), ("1", "1 1"), ("0", "0 0")):
        (tmp_path / "enforce").write_text(enforce)
        (tmp_path / "booleans/container_use_devices").write_text(allowed)
        blamed.append(await problems.of_device(DEVICE, spec, "Permission denied"))
    assert [each.check for each in blamed] == ["selinux", "device", "device"]
    assert blamed[0].mend == "sudo setsebool -P container_use_devices on"


async def test_a_node_with_no_driver_behind_it_means_a_stale_spec(spec):
    assert "out of date" in (await problems.of_device(DEVICE, spec, "No such device or address")).found


def write_nodes(tmp_path, *names):
    nodes = [{"path": f"/dev/{name}", "hostPath": str(tmp_path / name)} for name in names]
    devices = [{"name": "0", "containerEdits": {"deviceNodes": nodes}}]
    written = {"cdiVersion": "0.5.0", "kind": "nvidia.com/gpu", "devices": devices}
    (tmp_path / "run/cdi/nvidia.json").write_text(json.dumps(written))


async def test_a_node_that_the_driver_makes_on_demand_is_asked_for(spec, tmp_path, monkeypatch):
    write_nodes(tmp_path, "nvidia0", "nvidia-uvm")
    monkeypatch.setattr(distribution.platform, "freedesktop_os_release", lambda: {"ID": "debian"})
    monkeypatch.setenv("PATH", str(tmp_path))
    await cdi.make_lazy_nodes([DEVICE])
    mend = "sudo apt install nvidia-modprobe && sudo nvidia-modprobe -u -c0"
    assert problems.of_specs([DEVICE]).mend == mend
    (helper := tmp_path / "nvidia-modprobe").write_text(
        f'#!/bin/sh\n[ "$1" = -u ] && : >{tmp_path}/nvidia-uvm'
    )
    helper.chmod(0o755)
    await cdi.make_lazy_nodes([DEVICE])
    assert problems.of_specs([DEVICE]) is None


def test_a_spec_that_was_written_before_cudas_node_was_there_is_named(spec, tmp_path):
    write_nodes(tmp_path, "nvidia0", "nvidiactl")
    problem = problems.of_specs([DEVICE])
    assert "lacks /dev/nvidia-uvm" in problem.found and "nvidia-ctk cdi generate" in problem.mend


@pytest.mark.parametrize(
    ("version", "found"), [("4.9.3", "CDI 0.7.0, which is too new"), ("5.5.0", "does not look in")]
)
async def test_a_spec_that_podman_passes_over_is_explained_by_its_version(spec, monkeypatch, version, found):
    async def podman(*_):
        return f"podman version {version}"

    monkeypatch.setattr(problems, "podman", podman)
    assert found in (await problems.of_error(f"unresolvable CDI devices {DEVICE}", [DEVICE])).found


def test_podmans_error_is_kept_whole_and_its_warnings_are_not():
    assert error_text(b"WARN slow\nError: hook failed, stderr: one\ntwo\n") == "hook failed, stderr: one two"
    assert (
        error_text(b'Error: crun: {"msg":"no such hook","level":"error","time":"now"}')
        == "crun: no such hook"
    )
