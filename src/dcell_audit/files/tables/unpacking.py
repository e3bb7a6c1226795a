"""The bytes of a table's file, compressed or not, within the limit on their size."""

import io
import os
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from dcell_audit.files import limits
from dcell_audit.files.tables.table import Unopenable

NOT_UTF8 = 'is not UTF-8 text: save it as UTF-8 (in Excel, as "CSV UTF-8")'
HEAD_BYTES = limits.MIB  # room for a header with the most columns allowed

_LFS_POINTER = b"version https://git-lfs.github.com/spec/"


def _with_module(name: str) -> Callable[[IO[bytes]], Any]:
    return lambda file: __import__(name).open(file)


def _zstandard(file: IO[bytes]) -> Any:
    import pyarrow

    return pyarrow.CompressedInputStream(file, "zstd")


COMPRESSIONS = {
    ".gz": _with_module("gzip"),
    ".bz2": _with_module("bz2"),
    ".xz": _with_module("lzma"),
    ".zst": _zstandard,
}


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in COMPRESSIONS


def refuse_lfs_pointer(path: Path) -> None:
    with path.open("rb") as file:
        if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise Unopenable(
                "is a Git LFS pointer, not the file itself: run `git lfs pull`, "
                "or set `lfs: true` for actions/checkout"
            )


def head(path: Path) -> bytes:
    """The first bytes, which is where a header stands."""
    return _unpack(path, HEAD_BYTES)


def contents(path: Path) -> bytes:
    size = os.path.getsize(path)
    limits.check(size, limits.TABLE_BYTES, "bytes")
    # A log that is still being written is read as far as it had come.
    data = _unpack(path, limits.TABLE_BYTES + 1 if is_compressed(path) else size)
    if len(data) > limits.TABLE_BYTES:
        raise ValueError(f"unpacks to more than the limit of {limits.TABLE_BYTES:,} bytes")
    return data


def binary_source(path: Path) -> Any:
    """What a library can seek in: the file, or its unpacked bytes."""
    return io.BytesIO(contents(path)) if is_compressed(path) else path


def as_text(data: bytes) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise Unopenable(NOT_UTF8) from None


def head_text(path: Path) -> str:
    """The head, in which a stray letter of another encoding does not hide the column names."""
    text = head(path).decode("utf-8-sig", errors="replace")
    start = text[:1024].rstrip("\0")  # a crash can leave zeros at the end
    # In UTF-16 every other byte is zero, and in packed data about as many are no UTF-8.
    if start.count("\0") + start.count("\ufffd") > len(start) / 4:
        raise Unopenable(NOT_UTF8)
    return text


def _unpack(path: Path, most: int) -> bytes:
    with path.open("rb") as file:
        if not is_compressed(path):
            return file.read(most)
        try:
            with COMPRESSIONS[path.suffix.lower()](file) as stream:
                return bytes(stream.read(most))
        except Exception as error:  # each library has its own kinds
            raise Unopenable(
                f"is cut off, damaged or no {path.suffix} archive ({error}): copy it again"
            ) from error
