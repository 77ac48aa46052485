"""The real command, except that it dies of SIGKILL at the commit that the file HOME/trap names."""

import os
import signal
import sys
from pathlib import Path

from gpumarket.cli.main import main
from gpumarket.node.core.journal import Journal

TRAP = Path(sys.argv[2]) / "trap"
commit_all = Journal.commit_all


def spring(moment, changes):
    for old, new in changes if TRAP.exists() else ():
        paid = old and new.signed_ms > old.signed_ms
        step = "paid" if paid else new.state if old is None or old.state != new.state else None
        if TRAP.read_text() == f"{moment} {step}":
            TRAP.unlink()
            os.kill(os.getpid(), signal.SIGKILL)


def trapped(self, changes, also=None):
    spring("before", changes)
    committed = commit_all(self, changes, also)
    spring("after", changes)
    return committed


Journal.commit_all = trapped
main()
