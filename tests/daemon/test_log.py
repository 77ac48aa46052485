import subprocess
import sys

WRITER = """
import logging, pathlib, sys
from gpumarket.daemon import log
log.MAX_BYTES = 1000
log.start_log(pathlib.Path(sys.argv[1]))
for n in range(500):
    logging.getLogger("gpumarket").info("line %d", n)
print("a crash", file=sys.stderr)
"""


def test_the_log_is_bounded_and_the_process_s_own_output_follows_it(tmp_path):
    with (path := tmp_path / "node.log").open("a") as stderr:
        subprocess.run([sys.executable, "-c", WRITER, path], stderr=stderr, check=True)
    assert sorted(each.name for each in tmp_path.iterdir()) == [
        "node.log",
        "node.log.1",
        "node.log.2",
        "node.log.3",
    ]
    assert path.read_text().endswith("line 499\na crash\n")
    assert all(each.stat().st_size <= 1010 for each in tmp_path.iterdir())
