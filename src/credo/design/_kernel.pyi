from credo.arrays import Array

def widest_lanes() -> int: ...
def times(lanes: int, matrix: Array, vector: Array, out: Array, /) -> None: ...
def products(
    lanes: int,
    matrix: Array,
    against: Array,
    weights: Array | None,
    sums: Array,
    diagonal: Array | None,
    gram: Array | None,
    model: tuple[float, Array, Array, Array | None, Array | None, Array | None] = ...,
    /,
) -> float: ...
