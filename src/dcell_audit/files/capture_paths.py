"""Where captures lie in a run's folder."""

from pathlib import Path

CAPTURE_FOLDER = "dcell-captures"
BATCHES = "batches.parquet"


def batch_files(run_folder: Path) -> list[Path]:
    """The finished file, or else the parts that a recorder leaves while it runs."""
    whole = run_folder / BATCHES
    return [whole] if whole.is_file() else sorted(run_folder.glob("batches-*.parquet"))


def run_captures(run_folder: Path) -> list[Path]:
    """W&B uploads only what lies under `files`."""
    return [run_folder / CAPTURE_FOLDER, run_folder / "files" / CAPTURE_FOLDER]


def export_captures(export: Path, run_id: str) -> Path:
    return export.parent / CAPTURE_FOLDER / Path(run_id).name


def is_capture(path: Path) -> bool:
    is_batches = path.name == BATCHES or path.match("batches-*.parquet")
    return is_batches or CAPTURE_FOLDER in path.parts[-3:-1]
