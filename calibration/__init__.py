"""Simulated DCell runs, and how often the test of the training state decides them."""
