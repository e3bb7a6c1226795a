"""Each statistic of the training state as a plain sentence, with its numbers."""

from dcell_audit.dcell.training_state.floor import Floor
from dcell_audit.dcell.training_state.signs import Signs
from dcell_audit.dcell.training_state.uptake import Uptake

_UNREMARKABLE_CHANCE = 0.05  # above the customary level, the number would only read as weak proof


def floor_in_words(floor: Floor, steps: int) -> str:
    words = (
        f"After {steps:,} steps, Adam's moments give each head a weight of {floor.weight:.2g} in "
        f"the loss, which fits a {floor.reduction}."
    )
    if floor.second_moment is not None:
        words += (
            f" Paired targets leave a floor of noise in a head's gradient: in the quietest "
            f"{floor.quiet_heads} of {len(floor.heads)} comparable heads, the second moment "
            f"is at most {floor.second_moment:.2g} times that floor."
        )
    if floor.momentum:
        words += (
            f" The heads' momentum is {floor.momentum.level:.2g} times its floor, and "
            f"{floor.momentum.over_root:.2g} times what the root's implies."
        )
    if not floor.is_settled:
        words += " The first steps, or a change in clipping, still weigh on these moments."
    return words


def signs_in_words(signs: Signs) -> str:
    counted = f"The outputs of {signs.positive} of {signs.heads} heads rise with the targets"
    if signs.chance > _UNREMARKABLE_CHANCE:
        return f"{counted}, which heads that never saw their own targets can give too."
    return f"{counted}, which a broadcast gives with a chance of {signs.chance:.1g}."


def uptake_in_words(uptake: Uptake) -> str:
    return (
        f"{uptake.short} of {uptake.heads} heads leave the signal in their inputs unused, which "
        f"paired targets give with a chance of at most {uptake.chance:.1g}."
    )
