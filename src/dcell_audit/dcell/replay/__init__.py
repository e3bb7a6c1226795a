"""Checkpoints or captures, with samples, to recomputed values per regime."""
