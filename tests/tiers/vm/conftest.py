import pytest

from tests.tiers import debian
from tests.tiers.vm.guest import booted


@pytest.fixture(scope="session")
def guest(tmp_path_factory):
    debian.require(
        qemu__system__x86_64="qemu-system-x86",
        mmdebstrap="mmdebstrap",
        fakeroot="fakeroot",
        mke2fs="e2fsprogs",
        ssh="openssh-client",
    )
    with booted(tmp_path_factory.mktemp("guest")) as guest:
        yield guest


@pytest.fixture(scope="session")
def tester(guest):
    return guest.add_tester()
