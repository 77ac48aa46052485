"""A booted guest with no network card. Nothing that is written in it lasts."""

import os
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

from tests.tiers.account import Account
from tests.tiers.vm import disks

_BOOT_WITHIN_S = 600
# With fixed addresses, an emulator translates each library once, and starts programs twice as fast.
_KERNEL_OPTIONS = "root=/dev/vda rw console=ttyS0 panic=1 quiet mitigations=off init_on_alloc=0 norandmaps"


class Guest:
    def __init__(self, folder):
        self._config = folder / "config"
        self.root = self.account("root")

    def account(self, user):
        """In a login session, as at a desktop."""
        return Account(["ssh", "-F", str(self._config), f"{user}@{user}"])

    def log_out(self, user):
        subprocess.run([*self.account(user).prefix, "-O", "exit"], capture_output=True)

    def add_user(self, name, groups="video"):
        self.root.run(
            f"""useradd --create-home --shell /bin/bash --groups '{groups}' {name}
            install -d -o {name} ~{name}/.ssh && install -o {name} .ssh/authorized_keys ~{name}/.ssh"""
        )
        return self.account(name)

    def add_tester(self):
        """A user that may make stand-in cards, with a checkout that is ready to run."""
        tester = self.add_user("tester")
        self.root.run("loginctl enable-linger tester; echo 'tester ALL=NOPASSWD: ALL' >/etc/sudoers.d/tester")
        tester.clone()
        tester.run(
            """cd gpumarket && python3 -m venv --without-pip .venv
            echo /srv/mirror/site >.venv/lib/python3.13/site-packages/mirror.pth
            .venv/bin/python $(echo /srv/mirror/wheels/pip-*.whl)/pip install --no-deps --editable .
            .venv/bin/python -m compileall -q -j0 src sim"""
        )
        return tester


@contextmanager
def booted(folder):
    system, mirror = disks.system(), disks.mirror()
    for end in ("in", "out"):
        os.mkfifo(folder / f"serial.{end}")
    (folder / "config").write_text(f"""
Host root
    ProxyCommand sh -c 'cat {folder}/serial.out & exec cat >{folder}/serial.in'
Host * !root
    ProxyCommand ssh -F {folder}/config -W 127.0.0.1:22 root@root
    ControlMaster auto
    ControlPersist yes
Host *
    ControlPath {folder}/control-%h
    IdentityFile {system}/key
    IdentitiesOnly yes
    BatchMode yes
    StrictHostKeyChecking no
    UserKnownHostsFile /dev/null
    LogLevel error
""")
    qemu = [
        *("qemu-system-x86_64", "-nodefaults", "-display", "none", "-nic", "none", "-no-reboot"),
        *("-machine", "q35", "-accel", _accelerator()),
        *("-cpu", "Westmere", "-smp", str(min(4, os.cpu_count())), "-m", "6G"),
        *("-kernel", system / "kernel", "-initrd", system / "initrd"),
        *("-append", _KERNEL_OPTIONS),
        *("-drive", f"file={system}/disk,format=raw,if=virtio,snapshot=on"),
        *("-drive", f"file={mirror}/disk,format=raw,if=virtio,readonly=on"),
        *("-serial", f"file:{folder}/console", "-device", "virtio-rng-pci", "-device", "virtio-serial-pci"),
        *("-chardev", f"pipe,id=ssh,path={folder}/serial", "-device", "virtserialport,chardev=ssh,name=ssh"),
    ]
    guest = Guest(folder)
    with _running(qemu) as machine:
        _wait(
            lambda: (folder / "console").exists() and b"login:" in (folder / "console").read_bytes(), machine
        )
        with _running([*guest.root.prefix, "-M", "-N"]) as master:
            _wait((folder / "control-root").exists, master)
            yield guest


def _accelerator():
    """Some cloud machines have a /dev/kvm with no hardware behind it, on which a stock kernel hangs."""
    has_hardware = {"vmx", "svm"} & set(Path("/proc/cpuinfo").read_text().split())
    return "kvm" if has_hardware and os.access("/dev/kvm", os.W_OK) else "tcg"


@contextmanager
def _running(command):
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, 9)


def _wait(is_so, process):
    until_s = time.monotonic() + _BOOT_WITHIN_S
    while not is_so():
        assert process.poll() is None, f"{process.args[0]} ended before the guest was up"
        assert time.monotonic() < until_s, "the guest did not come up"
        time.sleep(0.5)
