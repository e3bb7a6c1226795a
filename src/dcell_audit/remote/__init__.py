"""Runs on a W&B server. They are copied into a cache as ordinary run folders, and read there."""
