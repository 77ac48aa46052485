"""Buying: choosing a seller, renting, and signing vouchers within budgets."""
