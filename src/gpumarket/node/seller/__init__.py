"""Selling: listing offers, admitting leases, metering them and taking their vouchers."""
