"""Keep keys out of the cache and out of messages. Scripts do print their environment."""

import re
from pathlib import Path
from typing import BinaryIO

from dcell_audit.files import limits

_HIDDEN = b"[hidden]"
# Other people's keys. An old key is 40 hex digits like a commit, so only its label gives it away.
_ANY_KEY = re.compile(
    rb"wandb_v1_\w{20,}|(?<=_KEY|_key|-key)([\"'\\ :=,\n]{1,24})(?:\w+-)?[0-9a-f]{40}\b"
)
_CLUES = (b"wandb_v1_", b"_KEY", b"_key", b"-key")
_LINK_SECRETS = re.compile(r"(?<=://)[^/\s]*@|\?[^\s\"']*=[^\s\"']*")  # a password, or a signature


class Secrets:
    def __init__(self, own_key: str | None = None) -> None:
        self._own_key = (own_key or "").encode()

    def hide(self, data: bytes) -> bytes:
        data = data.replace(self._own_key, _HIDDEN) if self._own_key else data
        if not any(clue in data for clue in _CLUES):  # far quicker than the pattern
            return data
        return _ANY_KEY.sub(rb"\1" + _HIDDEN, data)

    def copy_text(self, source: Path, target: BinaryIO) -> None:
        with source.open("rb") as file:
            while lines := file.readlines(limits.MIB):
                target.write(self.hide(b"".join(lines)))

    def cause(self, error: BaseException) -> str:
        """An error's message, fit for a report."""
        text = " ".join(str(error).split()) or type(error).__name__
        text = self.hide(_LINK_SECRETS.sub("", text).encode(errors="replace")).decode()
        return text[:300]  # a proxy may answer with a whole page
