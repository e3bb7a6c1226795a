"""Where fetched runs lie, and the records of what was fetched."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote

import msgspec

from dcell_audit.files.atomic import replacing
from dcell_audit.remote.address import Address

Record = TypeVar("Record")


@dataclass(frozen=True)
class Failure:
    """Something that could not be fetched, or not all of it."""

    run: str | None  # None for the whole address
    cause: str


@dataclass(frozen=True)
class Listing:
    """What an address gave when it was last fetched."""

    day: str
    folders: dict[str, str] = field(default_factory=dict)  # their names, by run id
    failures: list[Failure] = field(default_factory=list)


def project_folder(address: Address) -> Path:
    from platformdirs import user_cache_path

    root = os.environ.get("DCELL_AUDIT_CACHE") or user_cache_path("dcell-audit")
    return Path(os.path.abspath(root), file_name(address.entity), file_name(address.project))


def listing_file(address: Address) -> Path:
    name = f"listing-{file_name(address.run)}" if address.run else "listing"
    return project_folder(address) / f".{name}.json"


def file_name(name: str) -> str:
    """A name from outside, with every character that a file system could act on escaped."""
    return re.sub(r"^\.", "%2E", quote(name, safe=""))


def load(path: Path, kind: type[Record]) -> Record | None:
    """None for a record that is missing or damaged, so that its subject is fetched again."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except (OSError, ValueError):
        return None


def save(path: Path, record: object) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(msgspec.json.format(msgspec.json.encode(record)))
