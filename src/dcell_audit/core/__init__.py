"""Results, evidence and its weighing. Nothing here imports another package of ours."""
