"""Where captures lie in a run's folder."""

from pathlib import Path

CAPTURE_FOLDER = "dcell-captures"
BATCHES = "batches.parquet"


def batch_files(run_folder: Path) -> list[Path]:
    """The finished file, or else the parts that a recorder leaves while it runs."""
    whole = run_folder / BATCHES
    return [whole] if whole.is_file() else sorted(run_folder.glob("batches-*.parquet"))
