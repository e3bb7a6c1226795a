"""Join several views of one run, such as its own log and an export of it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dcell_audit.runs.history import ROW, History, Series, time_span
from dcell_audit.runs.metrics import is_result
from dcell_audit.runs.model import Part

_FLOAT32 = 1e-6  # relative: one logger may keep more digits than another


def overlaid(parts: Sequence[Part], view: Sequence[Part], *, are_exports: bool) -> list[Part]:
    """`parts`, with the values that only a less trusted `view` has.

    Training that the view alone shows becomes a part of its own. Nothing says that it ran without
    a restart, so evidence on the others must not speak for it. Exports claim no such thing of
    themselves, and `are_exports` lets a lone one take in the whole view.
    """
    joined = list(parts)
    axis = max((part.history for part in parts), key=lambda history: history.size).axis
    for position, extra in enumerate(view):
        if extra.history.axis != axis or axis == ROW:  # steps of two kinds cannot be lined up
            continue
        answers = [_agrees(part.history, extra.history) for part in parts]
        homes = [index for index, answer in enumerate(answers) if answer]
        if not homes:  # nothing is shared, as in two charts of different metrics
            homes = [index for index, answer in enumerate(answers) if answer is None]
            homes = [position] if len(view) == len(parts) and position in homes else homes
        rest = extra.history
        for index in reversed(homes):
            own = joined[index].history
            takes_all = are_exports and len(parts) == len(view)
            inside, rest = (rest, History()) if takes_all else _divided(rest, own)
            joined[index] = replace(
                joined[index],
                history=_filled(own, inside),
                configs=joined[index].configs + extra.configs,
            )
        joined += [replace(extra, history=piece) for piece in _pieces(rest, parts, bool(homes))]
    if len(joined) > len(parts):
        joined.sort(key=lambda part: (part.history.started or 0, part.history.span or (0, 0)))
    return joined


def _agrees(own: History, other: History) -> bool | None:
    """Whether the two hold the same values where both have one. None if they share none."""
    same = shared = 0
    for name in filter(is_result, own.series.keys() & other.series.keys()):
        a, b = own.series[name], other.series[name]
        _, here, there = np.intersect1d(a.step, b.step, return_indices=True)
        a, b = a.take(here), b.take(there)
        same += int(np.isclose(a.value, b.value, _FLOAT32, a.slack + b.slack, equal_nan=True).sum())
        shared += len(here)
    return 2 * same > shared if shared else None


def _between(history: History, first: float, last: float, *, inside: bool = True) -> History:
    kept = {
        name: s.take(((first <= s.step) & (s.step <= last)) == inside)
        for name, s in history.series.items()
    }
    return replace(history, series={name: s for name, s in kept.items() if len(s.step)})


def _divided(history: History, own: History) -> tuple[History, History]:
    """What lies within a part's steps, and what does not."""
    first, last = own.span or (0, -1)
    return _between(history, first, last), _between(history, first, last, inside=False)


def _pieces(rest: History, parts: Sequence[Part], was_divided: bool) -> list[History]:
    """What no part took: that before the known steps, dated by its view, and that after."""
    pieces = [rest]
    if was_divided:
        first = min((part.history.span or (0, 0))[0] for part in parts)
        later = replace(_between(rest, first, np.inf), started=rest.ended)
        pieces = [_between(rest, -np.inf, first - 1), later]
    return [piece for piece in pieces if piece.size]


def _filled(own: History, extra: History) -> History:
    series = dict(own.series)
    for name, added in extra.series.items():
        if known := series.get(name):
            added = Series.joined([known, added.take(~np.isin(added.step, known.step))])
        series[name] = added
    started, ended = time_span([own, extra])
    # The view's dates are those of its whole length, which may be more than this part's.
    return replace(own, series=series, started=own.started or started, ended=own.ended or ended)
