"""Rounding noise: differences between numbers that come from floating-point arithmetic alone."""

import numpy as np

from models.data.arrays import FloatArray
from models.data.target import MAX_EXACT_INTEGER

# Differences of up to these shares of a number are rounding errors.
DOUBLE_NOISE = 256 * float(np.finfo(np.float64).eps)
SINGLE_NOISE = 4 * float(np.finfo(np.float32).eps)
# So narrow a band holds only a few single-precision numbers, each written in a few ways.
MAX_SINGLE_VALUES = 32
# A larger difference than this was written on purpose, however large the numbers.
MAX_NOISE = 0.09
# What is left when nearly equal numbers cancel is this small, and has this few significant bits.
MAX_RESIDUE = 1e-6
MAX_RESIDUE_BITS = 8


def is_constant(ordered: FloatArray) -> bool:
    """Whether sorted values are all one number, but for rounding in double or single precision."""
    low, high = float(ordered[0]), float(ordered[-1])
    spread, size = high - low, max(-low, high)
    if spread > MAX_NOISE and size < MAX_EXACT_INTEGER:
        return False
    if spread <= DOUBLE_NOISE * size:
        return True
    if spread <= SINGLE_NOISE * size:
        # Real variation can be this small too, but its values then have more digits.
        distinct = np.unique(ordered).tolist()
        return len(distinct) <= MAX_SINGLE_VALUES and all(map(_is_single_precision, distinct))
    return size < MAX_RESIDUE and _are_residues(ordered)


@np.errstate(over="ignore")
def _is_single_precision(value: float) -> bool:
    """Whether the value is a float32, as it is or as a program would print it."""
    single = np.float32(value)
    printed = [f"{float(single):.{digits}g}" for digits in range(8, 18)]
    return value in map(float, [str(single), *printed])


def _are_residues(values: FloatArray) -> bool:
    """Whether the values stand for 0, as 0.1 + 0.2 - 0.3 does, rather than for tiny amounts."""
    mantissas, _ = np.frexp(values)
    shifted = mantissas * 2**MAX_RESIDUE_BITS
    return bool((np.abs(shifted - shifted.round()) < 1e-4).all())
