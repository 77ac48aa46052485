"""The commands that differ between Linux distributions."""

import platform
from contextlib import suppress

_INSTALL = {"debian": "sudo apt install", "fedora": "sudo dnf install", "arch": "sudo pacman -S"}
# Where a family has another name for a package of Debian's. On the others, podman brings what it needs.
_NAMES = {
    "debian": {"podman": "podman crun uidmap catatonit dbus-user-session"},
    "fedora": {"uidmap": "shadow-utils", "dbus-user-session": "systemd-pam"},
    "arch": {
        "podman": "podman crun",
        "uidmap": "shadow",
        "dbus-user-session": "dbus",
        "nvidia-modprobe": "nvidia-utils",
    },
}
_CGROUP_V2 = "systemd.unified_cgroup_hierarchy=1"


def family() -> str | None:
    """Ubuntu, Mint and Pop!_OS count as Debian, Nobara and Bazzite as Fedora, and Manjaro as Arch."""
    with suppress(OSError):
        release = platform.freedesktop_os_release()
        names = f"{release['ID']} {release.get('ID_LIKE', '')}".replace("ubuntu", "debian").split()
        return next((name for name in names if name in _INSTALL), None)
    return None


def install(package: str) -> str:
    if name := family():
        return f"{_INSTALL[name]} {_NAMES[name].get(package, package)}"
    return f"Install {package} with your distribution's package manager"


def boot_with_cgroup_v2() -> str:
    if family() == "fedora":
        return f"sudo grubby --update-kernel=ALL --args={_CGROUP_V2}"
    update = "update-grub" if family() == "debian" else "grub-mkconfig -o /boot/grub/grub.cfg"
    return f"Add {_CGROUP_V2} to GRUB_CMDLINE_LINUX in /etc/default/grub, and run: sudo {update}"
