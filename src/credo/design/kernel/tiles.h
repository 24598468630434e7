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
    AGAINST = 3,       /* the most vectors that one call multiplies by the matrix */
    CACHE_LINE = 64,   /* bytes */
};

typedef ptrdiff_t Size;
typedef struct { double *cells; Size rows, columns, row_step, column_step; } Matrix;
typedef struct { double *sums, *diagonal, *gram; } Results;
typedef struct { double *against[AGAINST], roots[TILE]; } Factors;  /* of one tile's rows */
typedef struct { uintptr_t at, step; } Cursor;  /* memory to fetch, in bytes */

INLINE Matrix tile_of(Matrix x, Size first) {
    x.cells += first * x.row_step;
    x.rows = MIN(TILE, x.rows - first);
    return x;
}

/* A tile's part of a vector, or `usual` in each place if there is no vector. */
INLINE void take(double *part, const double *vector, double usual, Size first, Size rows) {
    if (vector) for (Size row = 0; row < rows; row++) part[row] = vector[first + row];
    else for (Size row = 0; row < rows; row++) part[row] = usual;
}

/* A hint, which is harmless past the end of an array. */
INLINE void fetch(uintptr_t address) { __builtin_prefetch((const void *)address, 0, 2); }

INLINE void advance(Cursor *cursor) {
    if (!cursor) return;
    fetch(cursor->at);
    cursor->at += cursor->step;
}
