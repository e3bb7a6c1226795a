"""One file for each source of evidence. A source knows nothing of the others."""
