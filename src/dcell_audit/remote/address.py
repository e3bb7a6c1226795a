"""The PATHs `wandb://ENTITY/PROJECT` and `wandb://ENTITY/PROJECT/RUN`."""

import re
from dataclasses import dataclass

from dcell_audit.core.errors import UsageError

_SCHEME = re.compile(r"wandb:/+", re.IGNORECASE)  # `pathlib.Path` makes one slash of two
_NAME = re.compile(r"(?!\.+$)[^/\\#?%:@\x00-\x1f]{1,128}")  # what W&B allows


def is_address(path: object) -> bool:
    return bool(_SCHEME.match(str(path)))


def is_name(text: str) -> bool:
    """Whether an entity, a project or a run can be called so. Such a name is no path."""
    return bool(_NAME.fullmatch(text))


@dataclass(frozen=True)
class Address:
    entity: str
    project: str
    run: str | None = None

    @classmethod
    def parse(cls, path: object) -> "Address":
        names = _SCHEME.sub("", str(path), count=1).rstrip("/").split("/")
        if len(names) == 4 and names[2] == "runs":  # as in the address of a run's page
            del names[2]
        if len(names) not in (2, 3) or not all(map(is_name, names)):
            # The path is not repeated: someone may have put a key into it.
            raise UsageError("write a W&B path as wandb://ENTITY/PROJECT or .../PROJECT/RUN_ID")
        return cls(*names)

    def __str__(self) -> str:
        return "wandb://" + "/".join(filter(None, (self.entity, self.project, self.run)))
