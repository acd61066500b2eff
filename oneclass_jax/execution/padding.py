"""Padding to a few sizes, so that tables of similar shape share compiled programs."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

_MIN_PADDED_SIZE = 2048
_MIN_PADDED_WIDTH = 16
_WIDTH_STEP = 512
# Narrow tables are all padded to one row count, which costs little memory and no arithmetic.
_MAX_SHARED_SIZE = 32_768
_MAX_SHARED_VALUES = 1 << 21


def get_padded_size(n_rows: int) -> int:
    """Round `n_rows` up to a power of two of at least 2,048.

    >>> get_padded_size(5), get_padded_size(2048), get_padded_size(2049)
    (2048, 2048, 4096)
    """
    return max(_MIN_PADDED_SIZE, _round_up_to_power_of_two(n_rows))


def pad_to_multiple(x: Array, axis: int, multiple: int, mode: str = "constant") -> Array:
    """Pad the end of `axis` of `x` to a length that `multiple` divides, with `jnp.pad`'s `mode`."""
    widths = [(0, 0)] * x.ndim
    widths[axis] = (0, -x.shape[axis] % multiple)
    return jnp.pad(x, widths, mode)


def get_table_capacity(n_rows: int, width: int) -> int:
    """Return the padded row count of a table from which rows are only gathered.

    >>> get_table_capacity(5, 32), get_table_capacity(5, 512), get_table_capacity(5000, 512)
    (32768, 4096, 8192)
    """
    return get_padded_size(max(n_rows, min(_MAX_SHARED_SIZE, _MAX_SHARED_VALUES // width)))


def get_padded_width(n_columns: int) -> int:
    """Round `n_columns` up to a power of two from 16 to 512, or beyond to a multiple of 512.

    >>> [get_padded_width(n_columns) for n_columns in (1, 17, 32, 400, 1100)]
    [16, 32, 32, 512, 1536]
    """
    if n_columns > _WIDTH_STEP:
        return n_columns + -n_columns % _WIDTH_STEP
    return max(_MIN_PADDED_WIDTH, _round_up_to_power_of_two(n_columns))


def pad_rows(array: np.ndarray, n_rows: int) -> np.ndarray:
    """Return a copy of `array` with its first axis zero-padded to length `n_rows`."""
    return pad_to_shape(array, (n_rows, *array.shape[1:]))


def pad_to_shape(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return a copy of `array` with zeros appended along each axis, up to `shape`."""
    padded = np.zeros(shape, array.dtype)
    padded[tuple(map(slice, array.shape))] = array
    return padded


def round_down_to_power_of_two(count: int) -> int:
    """Return the largest power of two up to `count`, or 1.

    >>> [round_down_to_power_of_two(count) for count in (0, 25, 32)]
    [1, 16, 32]
    """
    return 1 << max(0, count.bit_length() - 1)


def _round_up_to_power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()
