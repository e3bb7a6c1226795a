"""The record framing of the two binary logs. Each reader yields a true prefix of the records."""

import struct
import zlib
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from typing import BinaryIO

from dcell_audit.files import limits

_WANDB_MAGIC = b":W&B\xe1\xbe\x00"
_WANDB_BLOCK = 32768
_WANDB_CHUNK = struct.Struct("<IHB")
_FULL, _FIRST, _MIDDLE, _LAST = 1, 2, 3, 4
_EVENT_HEADER = struct.Struct("<QI")


class BrokenLog(Exception):
    """The log is whole up to `offset`. After it, either it was cut off or it is damaged."""

    def __init__(self, offset: int, *, cut: bool) -> None:
        self.offset = offset
        self.cut = cut

    def cause(self, path: Path) -> str:
        if self.cut:
            return f"ends inside a record at byte {self.offset:,}; all before it was read"
        unread = path.stat().st_size - self.offset
        return f"fails its checksum at byte {self.offset:,}; the last {unread:,} bytes are unread"


def wandb_records(path: Path) -> Iterator[bytes]:
    limits.check(path.stat().st_size, limits.LOG_BYTES, "bytes")
    seeds = [zlib.crc32(bytes([kind])) for kind in range(_LAST + 1)]
    unpack, header, crc32 = _WANDB_CHUNK.unpack_from, _WANDB_CHUNK.size, zlib.crc32
    with path.open("rb") as file:
        block, base, at = file.read(_WANDB_BLOCK + len(_WANDB_MAGIC)), 0, len(_WANDB_MAGIC)
        if len(block) < at:
            raise ValueError(f"shorter than a W&B log's header ({len(block)} bytes)")
        if not block.startswith(_WANDB_MAGIC):
            raise ValueError("not a W&B log: its header is wrong")
        if _blocks_follow_header(block):
            block, base, at = block[at:], at, 0
        else:
            block = block[:_WANDB_BLOCK]
            file.seek(len(block))
        pieces: list[bytes] = []
        while block:
            size = len(block)
            while at + header <= size:
                checksum, length, kind = unpack(block, at)
                end = at + header + length
                data = block[at + header : end]
                expected = (_MIDDLE, _LAST) if pieces else (_FULL, _FIRST)
                if kind not in expected or crc32(data, seeds[kind]) != checksum or end > size:
                    ends_early = size < end <= _WANDB_BLOCK and kind in expected
                    if ends_early and _has_prefix_with(checksum, data, seeds[kind]):
                        raise BrokenLog(base + at, cut=False)  # it is the length that is wrong
                    cut = ends_early or _only_zeros(file, base + max(end - 1, at))
                    raise BrokenLog(base + at, cut=cut)
                if kind == _FULL:
                    yield data
                else:
                    pieces.append(data)
                    limits.check(len(pieces) * _WANDB_BLOCK, limits.RECORD_BYTES, "bytes of record")
                    if kind == _LAST:
                        yield b"".join(pieces)
                        pieces.clear()
                at = end
            if size < _WANDB_BLOCK:  # a log still being written may grow while we read
                if at < size and at <= _WANDB_BLOCK - header:
                    raise BrokenLog(base + at, cut=True)
                break
            block, base, at = file.read(_WANDB_BLOCK), base + _WANDB_BLOCK, 0
        if pieces:
            raise BrokenLog(base + at, cut=True)


def _blocks_follow_header(start: bytes) -> bool:
    """W&B 0.17's core counts its blocks from the end of the header, not from the file's start.

    Only then can a whole chunk cross byte 32,768.
    """
    at = len(_WANDB_MAGIC)
    while at + _WANDB_CHUNK.size <= len(start):
        checksum, length, kind = _WANDB_CHUNK.unpack_from(start, at)
        at += _WANDB_CHUNK.size + length
        if at > _WANDB_BLOCK:
            return bool(zlib.crc32(bytes([kind]) + start[at - length : at]) == checksum)
    return False


def event_records(path: Path) -> Iterator[bytes]:
    """TFRecords: length, its checksum, data, its checksum."""
    from google_crc32c import value as crc32c

    limits.check(path.stat().st_size, limits.LOG_BYTES, "bytes")
    lengths: dict[bytes, int] = {}  # a log has few distinct headers, so each is checked once
    with path.open("rb") as file:
        read, offset = file.read, 0
        while header := read(12):
            length = lengths.get(header)
            if length is None:
                if len(header) < 12:
                    raise BrokenLog(offset, cut=True)
                length, checksum = _EVENT_HEADER.unpack(header)
                if _masked(crc32c(header[:8])) != checksum:
                    raise BrokenLog(offset, cut=_only_zeros(file, offset + 11))
                limits.check(length, limits.RECORD_BYTES, "bytes of record")
                lengths[header] = length
            data, footer = read(length), read(4)
            if _masked(crc32c(data)).to_bytes(4, "little") != footer:
                raise BrokenLog(offset, cut=len(footer) < 4 or _only_zeros(file, file.tell() - 1))
            yield data
            offset += length + 16


def _has_prefix_with(checksum: int, data: bytes, seed: int) -> bool:
    prefixes = accumulate(data, lambda crc, byte: zlib.crc32(bytes([byte]), crc), initial=seed)
    return checksum in prefixes


def _masked(checksum: int) -> int:
    return ((checksum >> 15 | checksum << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _only_zeros(file: BinaryIO, offset: int) -> bool:
    """Whether only zeros follow, as a crashed node leaves what it had not flushed."""
    file.seek(offset)
    rest = iter(lambda: file.read(limits.MIB), b"")
    return not next(rest, b"?").strip(b"\0") and not any(data.strip(b"\0") for data in rest)
