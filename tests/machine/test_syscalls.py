import os
import re
import select
import signal
import subprocess
from pathlib import Path

import pytest

import gpumarket
from gpumarket.machine.syscalls import pidfd_open, pidfd_send_signal


def test_a_process_is_signalled_and_waited_for_by_its_descriptor():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        fd = pidfd_open(child.pid)
        pidfd_send_signal(fd, signal.SIGTERM)
        assert select.select([fd], [], [], 30)[0] and child.wait() == -signal.SIGTERM
    with pytest.raises(ProcessLookupError):
        pidfd_send_signal(fd, signal.SIGTERM)
    assert not os.get_inheritable(fd)
    os.close(fd)


def test_no_source_calls_what_some_builds_of_python_lack():
    lacking = re.compile(r"\b(os|signal)\.(pidfd_|memfd_|eventfd|copy_file_range|getrandom|setns|unshare)")
    assert not [
        path for path in Path(gpumarket.__file__).parent.rglob("*.py") if lacking.search(path.read_text())
    ]
