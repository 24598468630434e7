from credo.arrays import Array

def widest_lanes() -> int: ...
def products(
    lanes: int,
    matrix: Array,
    shift: Array | None,
    against: Array | None,
    weights: Array | None,
    sums: Array,
    diagonal: Array | None,
    gram: Array | None,
    model: tuple[object, ...] = ...,
    /,
) -> tuple[float, float]: ...
