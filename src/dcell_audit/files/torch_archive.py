"""Read a `torch.save` file without torch and without running anything that it names."""

import gc
import io
import math
import pickle
import re
import struct
import zipfile
import zlib
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from dcell_audit.core.arrays import Array
from dcell_audit.files import limits
from dcell_audit.files.snapshot import Snapshot
from dcell_audit.files.tables.unpacking import refuse_lfs_pointer

_BFLOAT16 = "<u2"
_STORAGES = {
    "DoubleStorage": "<f8",
    "FloatStorage": "<f4",
    "HalfStorage": "<f2",
    "BFloat16Storage": _BFLOAT16,
    "LongStorage": "<i8",
    "IntStorage": "<i4",
}
_NAME_AND_EXTRA_LENGTHS = struct.Struct("<26xHH")
_DIRECTORY_ENTRY = re.compile(rb"PK\x01\x02.{12}(.{4})", re.DOTALL)  # up to its CRC-32
_DIRECTORY_BYTES = limits.MIB // 2  # lists some 7,000 tensors


class Stored(NamedTuple):
    """Where a tensor's values lie."""

    storage: tuple[Any, ...]
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class Inert(dict[Any, Any]):
    """Stands in for every class and function of the pickle. It keeps data and does nothing."""

    state: Any = None
    __hash__ = object.__hash__  # type: ignore[assignment]

    def __init__(self, *_arguments: object, **_named: object) -> None:
        pass

    def __call__(self, *_arguments: object) -> "Inert":
        return Inert()

    def __setstate__(self, state: object) -> None:
        self.state = state

    def extend(self, _items: object) -> None:
        """Pickle fills list subclasses through this method."""


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        # Functions are made anew for each file, since a pickle can set their attributes.
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if module == "torch" and name in _STORAGES:
            return _STORAGES[name]
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda *arguments: Stored._make(arguments[:4])
        if module == "torch._utils" and name.startswith("_rebuild_parameter"):
            return lambda tensor, *_rest: tensor
        if (module, name) == ("torch._tensor", "_rebuild_from_type_v2"):
            # A tensor with attributes, as torch.compile leaves them. `rebuild` also came from here.
            return lambda rebuild, _type, arguments, _attributes: rebuild(*arguments)
        return type("Inert", (Inert,), {})

    def persistent_load(self, identifier: Any) -> Any:
        return identifier


def tensor_checksums(path: Path) -> frozenset[bytes]:
    """Those of the last tensors in the file, without the cost of opening the archive."""
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - _DIRECTORY_BYTES, 0))
        return frozenset(_DIRECTORY_ENTRY.findall(file.read()))


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Opening makes a million objects and no garbage. Searching them would double its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Archive:
    """The pickled `content` of a checkpoint, with its tensors read on demand."""

    @_without_garbage_collection()
    def __init__(self, path: Path) -> None:
        refuse_lfs_pointer(path)
        self.file = Snapshot(path)
        limits.check(self.file.size, limits.CHECKPOINT_BYTES, "bytes")
        # Only the pickle is read at first: it may show that this is another model's checkpoint.
        with self.file.open() as file, _open_zip(file) as self._zip:
            self._folder = self._zip.filelist[0].filename.partition("/")[0]
            entry = self._entry("data.pkl")
            limits.check(entry.file_size, limits.PICKLE_BYTES, "bytes of pickle")
            _seek_member(file, entry.header_offset)
            pickled = _checked(entry, memoryview(file.read(entry.file_size)))
        self.content = _Unpickler(io.BytesIO(pickled)).load()
        self._values_read = 0

    def array(self, tensor: Stored) -> Array:
        _, dtype, key, *_ = tensor.storage
        if dtype not in _STORAGES.values():  # the pickle chooses it, and "O" would be pointers
            raise ValueError("a tensor that the replay needs has an unknown number format")
        self._values_read += abs(math.prod(tensor.shape))
        limits.check(self._values_read, limits.PARAMETERS, "parameters")
        data, size = self._member(f"data/{key}"), np.dtype(dtype).itemsize
        strides = [stride * size for stride in tensor.strides]
        values: Array = np.ndarray(tensor.shape, dtype, data, tensor.offset * size, strides)
        if dtype == _BFLOAT16:
            return np.left_shift(values, 16, dtype=np.uint32).view(np.float32)
        return values

    def _member(self, name: str) -> memoryview:
        # torch stores members as they are, so slicing beats ZipFile.read several times over.
        entry, content = self._entry(name), self.file.content
        lengths = _NAME_AND_EXTRA_LENGTHS.unpack_from(content, entry.header_offset)
        start = entry.header_offset + _NAME_AND_EXTRA_LENGTHS.size + sum(lengths)
        return _checked(entry, content[start : start + entry.file_size])

    def _entry(self, name: str) -> zipfile.ZipInfo:
        entry = self._zip.getinfo(f"{self._folder}/{name}")
        if entry.compress_type != zipfile.ZIP_STORED:
            raise ValueError("a compressed archive, which torch.save never writes")
        return entry


def _open_zip(file: BinaryIO) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(file)
    except zipfile.BadZipFile:
        cause = "not a whole torch checkpoint: cut off, still being written, or another format"
        raise ValueError(cause) from None


def _seek_member(file: BinaryIO, header_offset: int) -> None:
    file.seek(header_offset)
    lengths = _NAME_AND_EXTRA_LENGTHS.unpack(file.read(_NAME_AND_EXTRA_LENGTHS.size))
    file.seek(sum(lengths), io.SEEK_CUR)


def _checked(entry: zipfile.ZipInfo, data: memoryview) -> memoryview:
    if entry.CRC and zlib.crc32(data) != entry.CRC:  # torch can be told to write no checksums
        raise ValueError(f"damaged: {entry.filename.partition('/')[2]} fails its checksum")
    return data
