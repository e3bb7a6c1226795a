"""How far a table's numbers may lie from the values that were logged."""

import numpy as np

from dcell_audit.core.arrays import Array

_MOST_DIGITS = 9  # enough for any float32
_ALL_DIGITS = 17  # of a float64
_SAMPLE = 2000  # shows the usual precision as well as all of a long column does
_POWERS = 10.0 ** np.arange(-309, 309)


def rounding_slack(values: Array) -> Array:
    """Half a unit in the last place that each value was written to.

    A value such as 0.5 may owe its shortness to luck, so the column's usual precision caps it.
    """
    slack = np.zeros(len(values))
    _, _, sampled = _written_digits(values[:: len(values) // _SAMPLE + 1])
    if 2 * np.count_nonzero(sampled == _ALL_DIGITS) > len(sampled):
        return slack  # nobody rounded this column
    known, exponent, digits = _written_digits(values)
    if not len(digits):
        return slack
    last_place = exponent - digits + 1
    usual_place = np.median(last_place)
    cap = np.maximum(usual_place, exponent - np.median(digits) + 1) + 1
    slack[known] = 0.5 * _power_of_ten(np.minimum(last_place, cap))
    slack[values == 0] = 0.5 * 10.0**usual_place
    return slack


def _written_digits(values: Array) -> tuple[Array, Array, Array]:
    """Which values show a precision, their powers of ten, and their numbers of digits."""
    known = np.isfinite(values) & (np.abs(values) > 1e-290)
    size = np.abs(values[known])
    exponent = np.floor(np.log10(size))
    mantissa = size / _power_of_ten(exponent)
    digits = np.full(len(size), float(_ALL_DIGITS))
    rows = np.arange(len(size))
    for count in range(_MOST_DIGITS, 0, -1):
        scaled = mantissa[rows] * 10.0 ** (count - 1)
        rows = rows[np.abs(scaled - np.rint(scaled)) < scaled * 1e-14]
        digits[rows] = count
    return known, exponent, digits


def _power_of_ten(exponents: Array) -> Array:
    return np.asarray(_POWERS.take(np.ceil(exponents).astype(int) + 309))
