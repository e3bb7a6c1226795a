"""How a run's precision rounds, carried out on float32 arrays."""

from dcell_audit.core.arrays import AnyArray, namespace

# The root-mean-square relative error of a rounding, as a share of the format's epsilon.
_ROUNDING_RMS = 0.21
_EPSILON = {"bfloat16": 2.0**-7, "float16": 2.0**-10, "tf32": 2.0**-10}
_TF32_DROPPED_BITS = 13
_EXPONENT_BITS = 0x7F800000


class Arithmetic:
    """Sums are always float32.

    "bfloat16" and "float16" round every operand and result, as autocast does. "tf32" rounds only
    the operands of the subsystems' products, as a GPU does that is allowed to. "float32" rounds
    nothing. Methods that end in `_` work in place.
    """

    def __init__(self, precision: str) -> None:
        self.precision = precision
        self.is_narrow = precision in ("bfloat16", "float16")

    def round_(self, values: AnyArray) -> AnyArray:
        if self.precision == "bfloat16":
            _to_bfloat16_(values)
        elif self.precision == "float16":
            _to_float16_(values)
        return values

    def as_operand_(self, rounded: AnyArray) -> AnyArray:
        if self.precision == "tf32":
            bits = rounded.view(namespace(rounded).int32)
            bits += 1 << _TF32_DROPPED_BITS - 1
            bits &= -1 << _TF32_DROPPED_BITS
        return rounded

    def doubt(self, sums: AnyArray, weight_norms: AnyArray) -> AnyArray:
        """How far another kernel's matrix product may lie from ours, as a standard deviation.

        In float32 a GPU may round both operands to TF32; no input is larger than 1. In the narrow
        formats it may round once more than we do: before the bias, or between partial sums.
        """
        if self.is_narrow:
            return abs(sums) * (_ROUNDING_RMS * _EPSILON[self.precision])
        return weight_norms * (_ROUNDING_RMS * _EPSILON["tf32"] * 2**0.5)


def _to_bfloat16_(values: AnyArray) -> None:
    """Veltkamp's splitting: drops 16 bits, to the nearest and ties to even. NumPy has no bfloat16.

    Past 5e33, where a model has long diverged, it gives NaN.
    """
    scaled = values * (2.0**16 + 1)
    values -= scaled
    values += scaled


def _to_float16_(values: AnyArray) -> None:
    """The same result as a cast to float16 and back, which NumPy does many times slower."""
    xp = namespace(values)
    # Adding a number whose last bit is float16's last bit pushes the finer bits out.
    large = (values.view(xp.int32) & _EXPONENT_BITS).view(xp.float32)
    xp.clip(large, 2.0**-14, 2.0**16, out=large)  # float16's range of exponents
    large *= 1.5 * 2**13
    values += large
    values -= large
    values *= 2.0**112  # overflows just where float16 does
    values *= 2.0**-112
