"""Lloyd's algorithm, on a pool of processes."""

import math
from functools import partial
from statistics import fmean


def nearest(centres, point):
    return min(range(len(centres)), key=lambda number: math.dist(centres[number], point))


def step(pool, centres, points):
    labels = pool.map(partial(nearest, centres), points)
    clusters = [
        [p for p, label in zip(points, labels, strict=True) if label == n] for n in range(len(centres))
    ]
    return [[fmean(axis) for axis in zip(*cluster, strict=True)] for cluster in clusters]
