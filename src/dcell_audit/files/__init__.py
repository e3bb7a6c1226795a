"""File formats and safe file handling. Nothing here knows what a run is."""
