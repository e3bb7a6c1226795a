"""Rules and verdicts: plain functions from runs and recomputed values to findings."""
