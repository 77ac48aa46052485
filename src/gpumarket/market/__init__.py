"""Offers, GPU names, pricing, affinities, requests, asks and the book. No I/O."""
