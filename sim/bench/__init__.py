"""Benchmarks. Each measures the product beside a baseline, in the same run."""
