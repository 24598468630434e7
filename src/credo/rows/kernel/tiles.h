/* A matrix, read a tile of rows at a time. */

#include <stddef.h>
#include <stdint.h>

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define INLINE static inline __attribute__((always_inline))
#ifdef __clang__  /* it takes GCC's spelling, but then keeps the sums in memory */
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 16")
#endif

enum {
    TILE = 64,         /* rows */
    PANEL = TILE + 1,  /* room for a last row of zeros; and panels fall in different cache sets */
    GROUP = 4,         /* rows that are multiplied by a vector together */
    AGAINST = 3,       /* the most vectors that one call multiplies by the matrix */
    CACHE_LINE = 64,   /* bytes */
};

typedef ptrdiff_t Size;

/* As the caller has it: floats or doubles, with steps in bytes. `shift` may be NULL. */
typedef struct {
    const char *cells;
    Size rows, columns, row_step, column_step, cell_size;
    const double *shift;
} Matrix;

/* As the loops want it: shifted doubles, with each row's side by side. */
typedef struct { const double *cells; Size rows, columns, row_step; } Tile;

typedef struct { const double *cells; Size count; } Vectors;  /* each as long as a column */
typedef struct { double *sums, *diagonal, *gram; Size gram_step; } Results;
typedef struct { const double *against[AGAINST]; double roots[TILE]; } Factors;  /* of a tile */
typedef struct { uintptr_t at, step; } Cursor;  /* memory to fetch, in bytes */

INLINE double cell(const char *address, int single) {
    return single ? *(const float *)address : *(const double *)address;
}

/* A tile's part of a vector, or `usual` in each place if there is no vector. */
INLINE void take(double *part, const double *vector, double usual, Size first, Size rows) {
    if (vector) for (Size row = 0; row < rows; row++) part[row] = vector[first + row];
    else for (Size row = 0; row < rows; row++) part[row] = usual;
}

INLINE double tile_sum(const double *values) {
    double total = 0;
    for (Size row = 0; row < TILE; row++) total += values[row];
    return total;
}

/* A hint, which is harmless past the end of an array. */
INLINE void fetch(uintptr_t address) { __builtin_prefetch((const void *)address, 0, 2); }

INLINE void advance(Cursor *cursor) {
    if (!cursor) return;
    fetch(cursor->at);
    cursor->at += cursor->step;
}

/* A cursor that covers the tile after the one at `first`, in this many steps a row. */
INLINE Cursor next_tile(Matrix x, Size first, Size steps) {
    Size step = MIN(x.cell_size * x.columns / steps + 1, CACHE_LINE);
    uintptr_t start = (uintptr_t)x.cells + (first + TILE) * x.row_step;
    return (Cursor){start, x.column_step == x.cell_size ? step : 0};
}
