"""Files to runs: one reader per format, discovery and merging. Nothing here imports torch."""
