"""Find a row of totals at the foot of a file, by its numbers."""

import numpy as np

from credo.arrays import Array, Indices

_LAST_ROWS = 6  # totals may be followed by means, counts or dates
_FEWEST_SUMMED = 3  # with fewer rows above it, a row may equal their sum by chance
_ROUNDING = 2e-3  # a total is often shown with fewer digits


def _is_total(row: Array, sums: Array, largest: Array, last: bool) -> bool:
    """Whether the row's agreement with the sums is more than chance would give."""
    gap, size = np.abs(row - sums), np.abs(row)
    exact = gap <= 1e-9 * np.maximum(size, largest)
    whole = (row % 1 == 0) & (sums % 1 != 0) & (size >= 100)
    close = gap <= _ROUNDING * size + 0.5 * whole
    if (close & (size > 3 * largest) & (largest > 0)).any():
        return True
    if not last:
        return False
    # In a short table, or where signs differ, a total does not tower over what it sums.
    long = np.array([value != float(f"{value:.3g}") for value in row.tolist()])
    telling = exact & ((size > largest) | (long & (size != largest)))
    return bool((telling & long).any() or (telling.any() and (exact & (size > 0)).sum() > 1))


class Totals:
    """Follows the numeric columns of one file, batch by batch."""

    def __init__(self, columns: int) -> None:
        self.last, self.numbers = np.zeros((0, columns)), np.zeros(0, np.intp)
        self.sums, self.largest, self.count = np.zeros(columns), np.zeros(columns), 0

    def add(self, values: Array, numbers: Indices) -> None:
        values = np.where(np.isfinite(values), values, np.nan)
        filled = ~np.isnan(values).all(axis=1)
        rows = np.concatenate([self.last, values[filled]])
        earlier, self.last = np.nan_to_num(rows[:-_LAST_ROWS]), rows[-_LAST_ROWS:]
        self.numbers = np.append(self.numbers, numbers[filled])[-_LAST_ROWS:]
        self.sums, self.count = self.sums + earlier.sum(axis=0), self.count + len(earlier)
        self.largest = np.maximum(self.largest, np.abs(earlier).max(axis=0, initial=0))

    def found(self) -> int | None:
        """The number of the first of the last rows that holds the sums of the rows above."""
        for at, row in enumerate(self.last):
            above = np.nan_to_num(self.last[:at])
            largest = np.maximum(self.largest, np.abs(above).max(axis=0, initial=0))
            for end in range(max(_FEWEST_SUMMED - self.count, 0), at + 1):
                if _is_total(
                    row, self.sums + above[:end].sum(axis=0), largest, end == len(self.last) - 1
                ):
                    return int(self.numbers[at])
        return None
