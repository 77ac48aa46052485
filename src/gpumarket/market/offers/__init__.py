"""Offers as sellers write them: cards and their names, prices, labels and terms."""
