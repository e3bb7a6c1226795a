"""What PEAL's config says about a Group-DRO run."""

from dataclasses import dataclass, fields

import msgspec

from dcell_audit.core.errors import reading
from dcell_audit.group_dro.groups import GROUPS
from dcell_audit.runs.config import Config


@dataclass(frozen=True)
class GroupDroSettings:
    """Under PEAL's own names and defaults."""

    alpha: float = 0.2
    gamma: float = 0.1
    generalization_adjustment: float | list[float] = 0.0
    automatic_adjustment: bool = False
    robust_step_size: float = 0.01
    use_normalized_loss: bool = False
    btl: bool = False
    weight_decay: float = 5e-5
    minimum_variational_weight: float = 0.0

    @property
    def adj(self) -> list[float]:
        given = self.generalization_adjustment
        values = given if isinstance(given, list) else [given]
        return values * len(GROUPS) if len(values) == 1 else values

    def would_leak(self, adj: list[float]) -> bool:
        """Whether PEAL 0.1.0 adds this adjustment to the losses that it logs."""
        return not self.btl and min(adj) > 0


KEYS = ("adaptor_type", *(field.name for field in fields(GroupDroSettings)))


def is_group_dro(config: Config) -> bool:
    adaptor = str(config.entries.get("adaptor_type"))
    return "groupdro" in adaptor.lower() or "robust_step_size" in config.entries


def read_group_dro_settings(config: Config) -> GroupDroSettings:
    with reading(config.path):
        # Not strictly, since YAML reads 5e-5 as text.
        settings = msgspec.convert(config.entries, GroupDroSettings, strict=False)
        if len(settings.adj) != len(GROUPS):
            raise ValueError(f"generalization_adjustment needs 1 or {len(GROUPS)} values")
    return settings
