"""Search a console for torch's broadcast warning, in flat memory."""

import gzip
import re
import textwrap
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from dcell_audit.files import limits
from dcell_audit.runs.shape_warning import RARE_BYTE, Broadcast, is_garbled, search

# Small enough to stay in the cache between reading and searching.
_CHUNK = limits.MIB // 4
# More than twice the margin for a cut warning, so that none is lost between two chunks.
_OVERLAP = 2048
# A trainer announces itself and warns at its start. The patterns for that are too slow for more.
_OPENING = 2 * limits.MIB

_UTF16 = re.compile(rb"\xff\xfe|\xfe\xff|\0?(?:[^\0]\0){8}")

_TRAINER_START = re.compile(rb"GPU available: ")
_BEGAN = re.compile(
    rb"GPU available: |Initializing distributed|LOCAL_RANK|Sanity Checking|[Ee]poch[ :]+[01]\b"
)
# Not a config's "check_val_every_n_epoch: 1", nor a checkpoint's "epoch=1-step=12".
_EPOCH = re.compile(
    rb"(?<![\w'\"/-])(?:Epoch:? +|epoch(?:[ =]|: )(?=[^\r\n]{0,200}loss))(\d{1,9})(: +0%)?"
)
_STOPPED = re.compile(rb"Trainer\.fit. stopped(?:: .max_epochs=(\d{1,9}))?")
_ENDING = 2**16  # holds the last epoch's line, even behind a traceback
_LONGEST_QUOTATION = 100
_RESUMED = b"Restoring states from the checkpoint"
# torch's warning is a UserWarning, so only another of those shows that it was not filtered out.
# Lightning prints its own without their category; its deprecations are of another.
_OTHER_WARNING = re.compile(
    rb"\.py:\d+: \w*UserWarning: [^\r\n]*"
    rb"|lightning(?:_fabric)?[/\\][\w/\\]+\.py:\d+: (?!\w+Warning)(?![^\r\n]*eprecat)[^\r\n]+"
)


@dataclass(frozen=True)
class Console:
    path: Path
    broadcast: Broadcast | None = None  # the first
    garbled: bool = False  # it has a warning about shapes that cannot be read
    other_warning: str | None = None  # shows that warnings were on as training began
    unwatched_fits: bool = False  # of several trainers, some showed no other warning
    covers_start: bool = False
    covers_training: bool = False  # it goes on past the first steps
    last_epoch: int | None = None  # the last that it shows
    resumed: bool = False  # it began from a checkpoint's state, and so not at step 0
    shared: bool = False  # it may not be of this part or this rank, so its silence proves nothing
    inline: bool = False  # it lies within the run's own log, so it is of that very process
    of_others: bool = False  # other runs wrote to it too, so a warning may be theirs
    unclaimed: bool = False  # no other run of the audit can have printed its warning


class Scanner:
    """Takes a console's text in pieces that may be split at any byte."""

    def __init__(self) -> None:
        self.broadcast: Broadcast | None = None
        self._garbled = False
        self._opening = b""
        self._ending = b""
        self._seen = 0

    def feed(self, piece: bytes) -> None:
        if len(self._opening) < _OPENING:
            self._opening += piece
        tail = self._ending[-_OVERLAP:]
        # Looking for one rare byte is ten times as fast as looking for a word.
        if not self.broadcast and (RARE_BYTE in piece or RARE_BYTE in tail):
            self.broadcast, garbled = search(tail + piece, self._seen - len(tail))
            self._garbled |= garbled
        self._seen += len(piece)
        self._ending = self._ending[-_ENDING:] + piece if len(piece) < _ENDING else piece

    def console(self, path: Path, *, from_start: bool = False) -> Console:
        """`from_start` says that the text is known to begin with the run, and not before."""
        if self.broadcast:  # nothing else about it matters
            return Console(path, self.broadcast)
        opening, began = self._opening, _BEGAN.search(self._opening)
        # A warning from an import or from loading data may precede the call that switches
        # warnings off, so only one after a trainer's start counts.
        _, *fits = _TRAINER_START.split(opening)
        fits = fits or [opening if from_start else opening[began.start() :] if began else b""]
        others = [_OTHER_WARNING.search(fit) for fit in fits]
        other = next(filter(None, others), None)
        text = b"\n".join([opening[: 4 * _ENDING], self._ending[-_ENDING:]])
        stopped = _STOPPED.findall(text)
        epochs = [
            int(number) for number, at_start in _EPOCH.findall(text) if int(number) or not at_start
        ]
        epochs += [int(count) - 1 for count in stopped if count]
        return Console(
            path,
            garbled=self._garbled or self._garbled_at_an_end(),
            other_warning=_quotation(other[0]) if other else None,
            unwatched_fits=not all(others),
            covers_start=from_start or bool(began),
            covers_training=bool(stopped or epochs),
            last_epoch=max(epochs, default=None),
            resumed=_RESUMED in opening,
        )

    def _garbled_at_an_end(self) -> bool:
        is_whole = self._seen <= _OVERLAP
        at_start = is_garbled(self._opening[:_OVERLAP], is_start=True, is_end=is_whole)
        return at_start or is_garbled(self._ending[-_OVERLAP:], is_start=is_whole, is_end=True)


def _quotation(warning: bytes) -> str:
    text = warning.partition(b": ")[2][:_OVERLAP].decode(errors="replace")
    return textwrap.shorten(text, _LONGEST_QUOTATION, placeholder="…")


def read_console(path: Path, *, from_start: bool = False) -> Console:
    scanner = Scanner()
    with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
        while not scanner.broadcast and (piece := file.read(_CHUNK)):
            if file.tell() == len(piece) and _UTF16.match(piece):
                raise ValueError("is UTF-16 text, as PowerShell writes it: save it as UTF-8")
            limits.check(file.tell(), limits.CONSOLE_BYTES, "bytes")
            scanner.feed(piece)
        if found := scanner.broadcast:
            file.seek(0)
            sizes = (min(_CHUNK, found.offset - at) for at in range(0, found.offset, _CHUNK))
            line = 1 + sum(_line_ends(file.read(size)) for size in sizes)
            scanner.broadcast = replace(found, line=line)
    return scanner.console(path, from_start=from_start)


def _line_ends(text: bytes) -> int:
    """As `text.count(b"\\n")`, which is slower."""
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))
