"""Benchmarks. Each measures the product beside a baseline, in the same run."""

import gpumarket.net  # noqa: F401  Before a benchmark imports libp2p, which fails by itself where resolv.conf is empty.
