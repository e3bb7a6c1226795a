"""Hold a Group-DRO run's logged statistics against each other."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from dcell_audit.core.arrays import Array
from dcell_audit.core.results import Finding
from dcell_audit.core.rules import IDENTITY_BROKEN
from dcell_audit.group_dro.groups import GROUPS
from dcell_audit.runs.history import History

MODES = ("train", "val", "test")
_RUNNING_MEANS = 1e-4  # float32, updated over thousands of batches
# A loader that drops or resamples batches moves the groups' fractions a little between epochs.
_FRACTION_DRIFT = 0.005

Check = tuple[str, Array, Array, Array]  # what must hold; steps; misses; tolerances


def per_group(mode: str, statistic: str) -> list[str]:
    return [f"{mode}_{statistic}_group:{group}" for group in GROUPS]


def table(history: History, *metrics: str) -> tuple[Array, Array]:
    """The epochs that logged all the metrics, and their values as [epochs, metrics]."""
    series = history.aligned(*metrics)
    return series[0].step, np.stack([one.value for one in series], 1)


def check_identities(history: History, weight_decay: float) -> tuple[list[Finding], int]:
    """The findings, and the number of values that could be checked."""
    findings, checked = [], 0
    for mode in MODES:
        for text, epochs, misses, tolerances in _checks(history, mode, weight_decay):
            failed = misses > tolerances
            checked += int(np.isfinite(misses).sum())
            if failed.any():
                worst = int(np.where(failed, misses, -1).argmax())
                message = (
                    f"{text} fails on {failed.sum():,} of {len(failed):,} epochs. At epoch "
                    f"{epochs[worst]} it misses by {misses[worst]:.3g}, where rounding explains "
                    f"{tolerances[worst]:.2g}."
                )
                evidence = {"miss": misses[worst], "tolerance": tolerances[worst]}
                step = int(epochs[worst])
                findings.append(IDENTITY_BROKEN.finding(message, None, step=step, **evidence))
    return findings[:3], checked


def _checks(history: History, mode: str, weight_decay: float) -> Iterator[Check]:
    accuracies, losses = per_group(mode, "avg_acc"), per_group(mode, "avg_loss")
    for name, words, inputs, expected in [
        ("worst_group_acc", "the lowest group accuracy", accuracies, lambda v: v.min(1)),
        ("avg_group_acc", "the mean group accuracy", accuracies, lambda v: v.mean(1)),
        (
            "reg_loss",
            "weight_decay / 2 * model_norm_sq",
            [f"{mode}_model_norm_sq"],
            lambda v: weight_decay / 2 * v[:, 0],
        ),
    ]:
        epochs, values = table(history, f"{mode}_{name}", *inputs)
        logged, wanted = values[:, 0], expected(values[:, 1:])
        misses = _apart(logged, wanted, abs(logged - wanted))
        yield (
            f"{mode}_{name} = {words}",
            epochs,
            misses,
            1e-5 * np.nan_to_num(abs(wanted), posinf=0),
        )

    epochs, values = table(
        history, f"{mode}_avg_per_sample_loss", f"{mode}_avg_acc", *losses, *accuracies
    )
    means, groups = values[:, :2], values[:, 2:].reshape(-1, 2, len(GROUPS))
    fractions = group_fractions(history, mode)
    for index, name in enumerate(("avg_per_sample_loss", "avg_acc")):
        mean, own = means[:, index], groups[:, index]
        tolerance = _RUNNING_MEANS * np.nan_to_num(abs(own).max(1), posinf=0)
        if fractions is None:
            outside = np.maximum(own.min(1) - mean, mean - own.max(1)).clip(0)
        else:
            outside = abs(mean - own @ fractions)
            tolerance += (
                np.nan_to_num(np.ptp(own, axis=1), posinf=0) * _FRACTION_DRIFT * (mode == "train")
            )
        text = f"{mode}_{name} = the groups' values weighted by their sizes"
        yield text, epochs, _apart(mean, own.sum(1), outside), tolerance


def _apart(logged: Array, expected: Array, distance: Array) -> Array:
    """The distance; infinite where just one side is finite, and NaN where neither is."""
    neither = ~np.isfinite(logged) & ~np.isfinite(expected)
    distance = np.where(np.isfinite(logged) != np.isfinite(expected), np.inf, distance)
    return np.where(neither, np.nan, distance)


def group_fractions(history: History, mode: str) -> Array | None:
    """The groups' shares of the data, if one set of shares explains most epochs' two means."""
    names = [f"{mode}_avg_per_sample_loss", *per_group(mode, "avg_loss")]
    names += [f"{mode}_avg_acc", *per_group(mode, "avg_acc")]
    values = table(history, *names)[1]
    rows = values[np.isfinite(values).all(1)].reshape(-1, 2, 1 + len(GROUPS))
    if len(rows) < 4:
        return None
    for trio in combinations(np.unique(np.linspace(0, len(rows) - 1, 7).astype(int)), 3):
        system = np.vstack([*rows[list(trio)], np.ones(1 + len(GROUPS))])
        fractions, _, _, singular = np.linalg.lstsq(system[:, 1:], system[:, 0])
        misses = abs(rows[..., 1:] @ fractions - rows[..., 0]) / abs(rows).max(2).clip(1e-9)
        explained = (misses.max(1) < _RUNNING_MEANS / 10).sum()
        # Epochs that hardly differ leave the shares open, and could not vouch for another epoch.
        if singular[-1] > 1e-2 * singular[0] and explained > max(len(rows) / 2, 3):
            return fractions
    return None
