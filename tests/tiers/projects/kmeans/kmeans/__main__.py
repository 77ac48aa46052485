"""Finds three clusters. It ends only once there is a file `seen`, so its output cannot have waited for its end."""

import getpass
import json
import multiprocessing
import os
import random
import time
from pathlib import Path

from kmeans import step

random.seed(1)
points = [
    (random.gauss(x, 0.5), random.gauss(y, 0.5)) for _ in range(300) for x, y in ((0, 0), (5, 5), (0, 9))
]
(Path.home() / ".cache/kmeans").mkdir(parents=True)
(card,) = Path("/dev").glob("stand-ins-*/gpu*")
with card.open("r+b") as device:
    print(getpass.getuser(), os.cpu_count(), device.read(2).hex(), Path(".env").exists())
centres = points[:3]
with multiprocessing.Pool() as pool:
    for number in range(3):
        centres = step(pool, centres, points)
        Path("/checkpoint/centres.json").write_text(json.dumps(centres))
        print("step", number)
for _ in range(3600):
    if Path("seen").exists():
        Path("/out/centres.json").write_text(
            json.dumps([[round(value) for value in centre] for centre in centres])
        )
        break
    time.sleep(1)
