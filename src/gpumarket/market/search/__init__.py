"""Requests, and finding the offers that satisfy them."""
