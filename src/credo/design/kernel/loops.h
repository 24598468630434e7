/* The loops of module.c, which includes them once for each vector width.

   It defines LANES, the doubles in a vector; TARGET, the instructions that they need; and NAMED,
   which gives each copy its own names.

   Columns go in panels of LANES. The last panel ends at the last column, and so may repeat some
   columns of the panel before it: that costs less than a ragged edge would. */

#define Vector NAMED(Vector)
#define LOOP static inline __attribute__((always_inline, target(TARGET)))

typedef double Vector __attribute__((vector_size(8 * LANES), aligned(8), may_alias));

/* The first column of a panel, and the place of a column among all panels' lanes. */
LOOP Size NAMED(first_column)(Size panel, Size columns) {
    return MAX(MIN(panel * LANES, columns - LANES), 0);
}

LOOP Size NAMED(place)(Size column, Size columns) {
    Size panel = column / LANES;
    return panel * LANES + column - NAMED(first_column)(panel, columns);
}

/* out = tile @ vector. */
LOOP void NAMED(times_tile)(Matrix x, const double *vector, double *restrict out, Cursor *next) {
    if (x.column_step != 1 || x.columns < LANES) {
        take(out, NULL, 0, 0, x.rows);
        for (Size column = 0; column < x.columns; column++)
            for (Size row = 0; row < x.rows; row++)
                out[row] += x.cells[row * x.row_step + column * x.column_step] * vector[column];
        return;
    }
    Size last = x.columns - LANES, whole = (x.columns - 1) / LANES * LANES;
    Vector tail = {0};
    for (Size column = whole; column < x.columns; column++) tail[column - last] = vector[column];
    for (Size row = 0; row < x.rows; row++) {
        const double *cells = x.cells + row * x.row_step;
        Vector total = *(const Vector *)(cells + last) * tail;
        advance(next);
        for (Size column = 0; column < whole; column += LANES) {
            advance(next);
            total += *(const Vector *)(cells + column) * *(const Vector *)(vector + column);
        }
        UNROLLED for (int half = LANES / 2; half; half /= 2)
            UNROLLED for (int lane = 0; lane < half; lane++) total[lane] += total[lane + half];
        out[row] = total[0];
    }
}

/* A cursor that covers the next tile in this many steps a row. */
LOOP Cursor NAMED(next_tile)(Matrix tile, Size steps) {
    Size step = tile.column_step == 1 ? MIN(8 * tile.columns / steps + 1, CACHE_LINE) : 0;
    return (Cursor){(uintptr_t)tile.cells + 8 * TILE * tile.row_step, step};
}

__attribute__((target(TARGET)))
static void NAMED(times)(Matrix x, const double *vector, double *out) {
    for (Size first = 0; first < x.rows; first += TILE) {
        Matrix tile = tile_of(x, first);
        Cursor next = NAMED(next_tile)(tile, (x.columns + LANES - 1) / LANES);
        NAMED(times_tile)(tile, vector, out + first, &next);
    }
}

/* Add one panel of a tile to its sums. Its rows, times their roots, are stored in `packed`, or else
   squared and summed. */
LOOP void NAMED(read_panel)(Matrix x, int contiguous, const Factors *factors, Vector *totals,
                            Size panels, Vector *packed, Cursor *next) {
    Vector sums[AGAINST + 1] = {0};
    for (Size row = 0; row < x.rows; row++) {
        const double *cells = x.cells + row * x.row_step;
        Vector loaded = {0};
        if (contiguous) {
            advance(next);
            loaded = *(const Vector *)cells;
        } else {
            fetch((uintptr_t)cells + 8 * (TILE * x.row_step + row % LANES * x.column_step));
            UNROLLED for (int lane = 0; lane < LANES; lane++)
                loaded[lane] = cells[MIN(lane, x.columns - 1) * x.column_step];
        }
        UNROLLED for (int at = 0; at < AGAINST; at++)
            sums[at] += loaded * factors->against[at][row];
        loaded *= factors->roots[row];
        if (packed) packed[row] = loaded;
        else sums[AGAINST] += loaded * loaded;
    }
    if (packed) packed[x.rows] = (Vector){0};  /* rows are multiplied in pairs */
    UNROLLED for (int at = 0; at <= AGAINST; at++) totals[at * panels] += sums[at];
}

/* Add the products of one packed panel, from lane `from` on, with `count` others to the Gram
   matrix. Both are constants wherever this is called, so that the sums stay in registers. */
LOOP void NAMED(multiply)(const Vector *left, int from, const Vector *right, int count, Size rows,
                          Vector *gram, Size panels, Cursor *next) {
    Vector sums[LANES][3] = {0};
    for (const Vector *end = left + rows; left < end; left += 2, right += 2) {
        advance(next);
        UNROLLED for (int row = 0; row < 2; row++)
            UNROLLED for (int lane = from; lane < LANES; lane++)
                UNROLLED for (int at = 0; at < count; at++)
                    sums[lane][at] += ((const double *)&left[row])[lane] * right[at * PANEL + row];
    }
    UNROLLED for (int lane = from; lane < LANES; lane++)
        UNROLLED for (int at = 0; at < count; at++) gram[lane * panels + at] += sums[lane][at];
}

LOOP void NAMED(lower_triangle)(Matrix tile, const Vector *packed, Vector *gram, Size panels,
                                Cursor next) {
    for (Size right = 0; right < panels; right += 3)
        for (Size left = right; left < panels; left++) {
            const Vector *a = packed + left * PANEL, *b = packed + right * PANEL;
            Vector *out = gram + left * LANES * panels + right;
            int half_repeated = left * LANES + LANES / 2 >= tile.columns;
            if (left == right) NAMED(multiply)(a, 0, b, 1, tile.rows, out, panels, &next);
            else if (left == right + 1) NAMED(multiply)(a, 0, b, 2, tile.rows, out, panels, &next);
            else if (!half_repeated) NAMED(multiply)(a, 0, b, 3, tile.rows, out, panels, &next);
            else NAMED(multiply)(a, LANES / 2, b, 3, tile.rows, out, panels, &next);
        }
}

/* With a `model`, the last of `against` becomes its slopes. For a Gram matrix, the first becomes
   its curvatures, which are then the weights. Returns whether there was memory to work in. */
__attribute__((target(TARGET)))
static int NAMED(products)(Matrix x, Matrix against, const double *weights, Logistic *model,
                           Results out) {
    Size panels = (x.columns + LANES - 1) / LANES;
    Size vectors = panels * (AGAINST + 1 + (out.gram ? PANEL + LANES * panels : 0));
    char *memory = calloc(vectors + 1, sizeof(Vector));
    if (!memory) return 0;
    Vector *totals = (Vector *)(memory + -(uintptr_t)memory % sizeof(Vector));
    Vector *packed = totals + (AGAINST + 1) * panels;
    Vector *gram = out.gram ? packed + PANEL * panels : NULL;
    int contiguous = x.column_step == 1 && x.columns >= LANES;

    for (Size first = 0; first < x.rows; first += TILE) {
        Matrix tile = tile_of(x, first), part = tile;
        Factors factors;
        for (Size at = 0; at < AGAINST; at++)  /* spare places repeat the last */
            factors.against[at] = against.cells + MIN(at, against.rows - 1) * x.rows + first;
        /* The next tile is fetched evenly, over the longest work on this one. */
        Size steps = gram ? panels * (panels + 3) / 12 + 1 : model ? 2 * panels : panels;
        Cursor next = NAMED(next_tile)(tile, steps);
        take(factors.roots, weights, 1, first, tile.rows);
        if (model) {
            double product[TILE], bend[TILE];
            if (gram) NAMED(times_tile)(tile, model->slopes, product, NULL);
            else NAMED(times_tile)(tile, model->slopes, product, &next);
            logistic_terms(model, product, first, tile.rows, factors.against[AGAINST - 1], bend);
            if (gram) take(factors.against[0], bend, 0, 0, tile.rows);
            if (gram) take(factors.roots, bend, 0, 0, tile.rows);
        }
        if (weights || (model && gram))
            for (Size at = 0; at < tile.rows; at++) factors.roots[at] = sqrt(factors.roots[at]);
        for (Size panel = 0; panel < panels; panel++) {
            part.cells = tile.cells + NAMED(first_column)(panel, x.columns) * x.column_step;
            Vector *sums = totals + panel, *stored = gram ? packed + panel * PANEL : NULL;
            if (!contiguous) NAMED(read_panel)(part, 0, &factors, sums, panels, stored, NULL);
            else if (stored) NAMED(read_panel)(part, 1, &factors, sums, panels, stored, NULL);
            else NAMED(read_panel)(part, 1, &factors, sums, panels, NULL, &next);
        }
        if (gram) NAMED(lower_triangle)(tile, packed, gram, panels, next);
    }

    const double *sums = (const double *)totals, *crossed = (const double *)gram;
    for (Size column = 0, width = panels * LANES; column < x.columns; column++) {
        Size place = NAMED(place)(column, x.columns);
        for (Size at = 0; at < against.rows; at++)
            out.sums[at * x.columns + column] = sums[at * width + place];
        if (out.diagonal) out.diagonal[column] = sums[AGAINST * width + place];
        for (Size other = 0; gram && other <= column; other++)
            out.gram[other * x.columns + column] = out.gram[column * x.columns + other] =
                crossed[place * width + NAMED(place)(other, x.columns)];
    }
    free(memory);
    return 1;
}

#undef Vector
#undef LOOP
#undef LANES
#undef TARGET
#undef NAMED
