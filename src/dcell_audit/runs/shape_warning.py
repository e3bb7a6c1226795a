"""torch's warning that a loss got two shapes, however a console printed it."""

import math
import re
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

Shape = tuple[int, ...]

RARE_BYTE = b"z"  # every warning has it, and most other lines do not
_CLUE = b"]))"  # twice in each warning, so one survives any line break
_BLANKS = b" \t\r\n"
# A warning that lies this near to an end of a piece may be cut there. The next piece has it whole.
_MARGIN = 900
_LONGEST_LINE_OF_SHAPES = 256
# Colours and links.
_ESCAPES = re.compile(rb"\x1b(?:\[[\d;?]*[A-Za-z]|\]8;[^\x1b\n]*\x1b\\)")
# What may stand inside a wrapped warning: rank and time prefixes, rich's frames and file names.
_DECORATION = re.compile(
    rb"\[(?:rank|default)\d+\]:|\xe2\x94\x82| \w{1,60}\.py:\d+ *(?=\r?\n)"
    rb"|\n(?: *\d+: |\d{4}-\d\d-\d\d[T ][\d:.,]+Z?)"
)
# With blanks removed. binary_cross_entropy has the same opening, but not the second sentence.
_WARNING = re.compile(
    rb"targetsize\(torch\.Size\(\[([\d,]{0,200})\]\)\)thatisdifferenttotheinputsize"
    rb"\(torch\.Size\(\[([\d,]{0,200})\]\)\)\.Thiswill"
)
_WHOLE_OR_FRAGMENT = re.compile(
    rb"Usinga%b(?:likelyleadtoincorrectresultsduetobroadcasting)?" % _WARNING.pattern
    + rb"|(?P<fragment>Usingatargetsize|incorrectresultsduetobroadcasting)"
)
_PLAIN_SHAPES = re.compile(
    rb"Size\(\[([\d, ]{0,200})\]\)\) that is different to the input size "
    rb"\(torch\.Size\(\[([\d, ]{0,200})\]\)\)"
)
_LOSS = re.compile(rb"((?:mse|smooth_l1|l1|huber)_loss)\(")


@dataclass(frozen=True)
class Broadcast:
    """A warning whose two shapes really expand."""

    target: Shape
    input: Shape
    loss: str | None  # such as "mse_loss", if the next line names it
    offset: int  # in bytes of console text
    line: int | None = None


def search(text: bytes, offset: int) -> tuple[Broadcast | None, bool]:
    """The first broadcast, and whether a warning away from the ends of the text is garbled.

    `offset` is where the text begins in its console.
    """
    is_coloured = b"\x1b" in text  # rich colours each bracket by itself
    if not ((is_coloured or _may_expand(text)) and (plain := _plain(text))):
        return None, False
    if _expanding(plain):
        return _first_broadcast(text, offset), False
    return None, _has_fragment(plain, text[:_MARGIN], text[-_MARGIN:])


def is_garbled(text: bytes, *, is_start: bool, is_end: bool) -> bool:
    """Whether a short text, at the start or the end of its console, has a warning that is cut off
    or mixed with other output, so that its shapes cannot be read."""
    head, tail = b"" if is_start else text[:_MARGIN], b"" if is_end else text[-_MARGIN:]
    return _has_fragment(_bare(text), head, tail)


def _has_fragment(plain: bytes, head: bytes, tail: bytes) -> bool:
    start, end = len(_bare(head)), len(plain) - len(_bare(tail))
    found = _WHOLE_OR_FRAGMENT.finditer(plain)
    return any(one["fragment"] and start <= one.start() < end for one in found)


def _first_broadcast(text: bytes, offset: int) -> Broadcast:
    # The shortest start of the text that holds the warning ends inside it.
    low, high = 0, len(text)
    while low + 1 < high:
        middle = (low + high) // 2
        low, high = (low, middle) if _expanding(_plain(text[:middle])) else (middle, high)
    target, given = _expanding(_plain(text[:high]))[0]
    loss = _LOSS.search(text, high, high + 400)
    start = text.rfind(b"Using", max(high - 400, 0), high)
    at = offset + (start if start >= 0 else high)
    return Broadcast(target, given, loss[1].decode() if loss else None, at)


def _may_expand(text: bytes) -> bool:
    """A quick no for text without a warning, or with one harmless warning on every step."""
    if not (clues := _count_clues(text)):
        return False
    plain = _PLAIN_SHAPES.search(text)
    if not plain or expands(_shape(plain[1]), _shape(plain[2])):
        return True
    start, end = plain.start(), text.rfind(plain[0]) + len(plain[0])
    near = _LONGEST_LINE_OF_SHAPES  # nearer to an end, a clue is of a warning that is cut there
    head, tail = text[: min(start, near)], text[max(end, len(text) - near) :]
    clues -= _count_clues(head) + _count_clues(tail)
    if clues != 2 * text.count(plain[0], start, end):
        return True
    return bool(_expanding(_plain(text[:start])) or _expanding(_plain(text[end:])))


def _count_clues(text: bytes) -> int:
    """As `text.count(_CLUE)`, several times faster."""
    values = np.frombuffer(text, np.uint8)
    closes = values == _CLUE[1]
    pairs = closes[1:-1] & closes[2:]
    return int(np.count_nonzero(pairs & (values[:-2] == _CLUE[0]))) if pairs.any() else 0


def _plain(text: bytes) -> bytes:
    """The text as `_WARNING` reads it, or nothing if it has no trace of a warning."""
    plain = text.translate(None, _BLANKS)
    if not (traces := max(plain.count(b"Thiswill"), plain.count(b"targetsize"))):
        return b""
    return plain if len(_WARNING.findall(plain)) == traces else _bare(text)


def _bare(text: bytes) -> bytes:
    return _DECORATION.sub(b"", _ESCAPES.sub(b"", text)).translate(None, _BLANKS)


def _expanding(plain: bytes) -> list[tuple[Shape, Shape]]:
    """The distinct pairs of shapes in the warnings that repeat values."""
    shapes = ((_shape(target), _shape(given)) for target, given in set(_WARNING.findall(plain)))
    return [pair for pair in shapes if expands(*pair)]


def _shape(text: bytes) -> Shape:
    return tuple(int(size) for size in text.split(b",") if size.strip())


def expands(first: Shape, second: Shape) -> bool:
    """Whether broadcasting repeats values of either tensor. [1, 128] and [128] repeat none."""
    sizes = list(zip_longest(reversed(first), reversed(second), fillvalue=1))
    if any(a != b and 1 not in (a, b) for a, b in sizes):
        return False  # torch raises an error, so nothing was trained on it
    return math.prod(map(max, sizes)) > min(math.prod(first), math.prod(second)) > 0
