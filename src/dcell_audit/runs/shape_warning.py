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
# Colours, rank and time prefixes, and rich's frames: all that may stand inside a wrapped warning.
_DECORATION = re.compile(
    rb"\x1b\[[\d;?]*[A-Za-z]|\[(?:rank|default)\d+\]:|\xe2\x94\x82"
    rb"|\n(?: *\d+: |\d{4}-\d\d-\d\d[T ][\d:.,]+Z?)"
)
# With blanks removed. binary_cross_entropy has the same opening, but not the second sentence.
_WARNING = re.compile(
    rb"targetsize\(torch\.Size\(\[([\d,]{0,200})\]\)\)thatisdifferenttotheinputsize"
    rb"\(torch\.Size\(\[([\d,]{0,200})\]\)\)\.Thiswill"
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


def first_broadcast(text: bytes, offset: int) -> Broadcast | None:
    """`offset` is where the text begins in its console."""
    is_coloured = b"\x1b" in text  # rich colours each bracket by itself
    if not ((is_coloured or _may_expand(text)) and _expanding(text)):
        return None
    # The shortest start of the text that holds the warning ends inside it.
    low, high = 0, len(text)
    while low + 1 < high:
        middle = (low + high) // 2
        low, high = (low, middle) if _expanding(text[:middle]) else (middle, high)
    ((target, given),) = _expanding(text[:high])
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
    clues -= _count_clues(text[:start]) + _count_clues(text[end:])
    if clues != 2 * text.count(plain[0], start, end):
        return True
    return bool(_expanding(text[:start]) or _expanding(text[end:]))


def _count_clues(text: bytes) -> int:
    """As `text.count(_CLUE)`, several times faster."""
    values = np.frombuffer(text, np.uint8)
    closes = values == _CLUE[1]
    pairs = closes[1:-1] & closes[2:]
    return int(np.count_nonzero(pairs & (values[:-2] == _CLUE[0]))) if pairs.any() else 0


def _expanding(text: bytes) -> list[tuple[Shape, Shape]]:
    """The distinct pairs of shapes in the text's warnings that repeat values."""
    plain = text.translate(None, _BLANKS)
    if b"Thiswill" not in plain and b"targetsize" not in plain:
        return []
    pairs = _WARNING.findall(plain)
    if len(pairs) != max(plain.count(b"Thiswill"), plain.count(b"targetsize")):
        pairs = _WARNING.findall(_DECORATION.sub(b"", text).translate(None, _BLANKS))
    shapes = ((_shape(target), _shape(given)) for target, given in set(pairs))
    return [pair for pair in shapes if expands(*pair)]


def _shape(text: bytes) -> Shape:
    return tuple(int(size) for size in text.split(b",") if size.strip())


def expands(first: Shape, second: Shape) -> bool:
    """Whether broadcasting repeats values of either tensor. [1, 128] and [128] repeat none."""
    sizes = list(zip_longest(reversed(first), reversed(second), fillvalue=1))
    if any(a != b and 1 not in (a, b) for a, b in sizes):
        return False  # torch raises an error, so nothing was trained on it
    return math.prod(map(max, sizes)) > min(math.prod(first), math.prod(second)) > 0
