"""Keeping the book current: judging and publishing asks, and syncing with peers."""
