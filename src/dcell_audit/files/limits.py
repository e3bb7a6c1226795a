"""Sizes past which input is refused. docs/inputs.md lists them beside those of real runs."""

MIB = 2**20

LOG_BYTES = 8192 * MIB
CONSOLE_BYTES = 1024 * 1024 * MIB
RECORD_BYTES = 256 * MIB
TABLE_BYTES = 1024 * MIB
TABLE_CELLS = 250_000_000
TABLE_COLUMNS = 20_000
YAML_BYTES = 256 * MIB
CONFIG_BYTES = 4 * MIB
CONFIG_ENTRIES = 200_000
NESTING = 64
CHECKPOINT_BYTES = 4096 * MIB
PICKLE_BYTES = 128 * MIB
PARAMETERS = 1_000_000_000
TERMS = 100_000


def check(size: int, limit: int, unit: str) -> None:
    if size > limit:
        raise ValueError(f"{size:,} {unit} is past the limit of {limit:,}")
