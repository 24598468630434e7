/* The loops of module.c, which includes them once for each vector width.

   It defines LANES, the doubles in a vector; SPAN, the panels whose products with another fit in
   the registers; TARGET, the instructions needed; and NAMED, which gives each copy its own names.

   Columns go in panels of LANES. The last panel ends at the last column, and so may repeat some
   columns of the panel before it: that costs less than a ragged edge would. */

#define Vector NAMED(Vector)
#define Singles NAMED(Singles)
#define LOOP static inline __attribute__((always_inline, TARGET))

typedef double Vector __attribute__((vector_size(8 * LANES), aligned(8), may_alias));
typedef float Singles __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

LOOP Size NAMED(count_panels)(Size columns) { return (columns + LANES - 1) / LANES; }

/* The first column of a panel, and the place of a column among all panels' lanes. */
LOOP Size NAMED(first_column)(Size panel, Size columns) {
    return MAX(MIN(panel * LANES, columns - LANES), 0);
}

LOOP Size NAMED(place)(Size column, Size columns) {
    Size panel = column / LANES;
    return panel * LANES + column - NAMED(first_column)(panel, columns);
}

/* `single` and `adjacent` are constants wherever this is called, so that each case has its loop. */
LOOP void NAMED(copy_panel)(Matrix x, Size column, int single, int adjacent, Vector *room,
                            Size panels) {
    Size places[LANES];
    Vector shift = {0};
    for (int lane = 0; lane < LANES; lane++) {
        places[lane] = MIN(lane, x.columns - 1) * x.column_step;
        if (x.shift) shift[lane] = x.shift[MIN(column + lane, x.columns - 1)];
    }
    for (Size row = 0; row < x.rows; row++) {
        const char *cells = x.cells + row * x.row_step + column * x.column_step;
        Vector loaded = {0};
        if (!adjacent) {
            fetch((uintptr_t)cells + TILE * x.row_step + row % LANES * x.column_step);
            UNROLLED for (int lane = 0; lane < LANES; lane++)
                loaded[lane] = cell(cells + places[lane], single);
        } else if (single) loaded = __builtin_convertvector(*(const Singles *)cells, Vector);
        else loaded = *(const Vector *)cells;
        *(Vector *)((double *)(room + row * panels) + column) = loaded - shift;
    }
}

/* The tile that starts at row `first`: where it is, or else a copy in `room`. */
LOOP Tile NAMED(tile_at)(Matrix x, Size first, Vector *room) {
    x.cells += first * x.row_step;
    x.rows = MIN(TILE, x.rows - first);
    int single = x.cell_size == 4, adjacent = x.column_step == x.cell_size && x.columns >= LANES;
    if (adjacent && !single && !x.shift)
        return (Tile){(const double *)x.cells, x.rows, x.columns, x.row_step / 8};
    Size panels = NAMED(count_panels)(x.columns);
    for (Size panel = 0; panel < panels; panel++) {
        Size column = NAMED(first_column)(panel, x.columns);
        if (adjacent && single) NAMED(copy_panel)(x, column, 1, 1, room, panels);
        else if (adjacent) NAMED(copy_panel)(x, column, 0, 1, room, panels);
        else if (single) NAMED(copy_panel)(x, column, 1, 0, room, panels);
        else NAMED(copy_panel)(x, column, 0, 0, room, panels);
    }
    return (Tile){(const double *)room, x.rows, x.columns, panels * LANES};
}

/* out = tile @ vector. */
LOOP void NAMED(times_tile)(Tile x, const double *vector, double *restrict out, Cursor *next) {
    Size last = MAX(x.columns - LANES, 0), whole = (x.columns - 1) / LANES * LANES;
    Vector tail = {0};
    for (Size column = whole; column < x.columns; column++) tail[column - last] = vector[column];
    Vector totals[TILE];
    for (Size row = 0; row < x.rows; row += GROUP) {
        const double *cells[GROUP];
        Vector sums[GROUP];
        UNROLLED for (int at = 0; at < GROUP; at++) {
            cells[at] = x.cells + MIN(row + at, x.rows - 1) * x.row_step;
            sums[at] = *(const Vector *)(cells[at] + last) * tail;
            if (at % 2) advance(next);
        }
        for (Size column = 0; column < whole; column += LANES)
            UNROLLED for (int at = 0; at < GROUP; at++) {
                Vector loaded = *(const Vector *)(cells[at] + column);
                sums[at] += loaded * *(const Vector *)(vector + column);
                if (at % 2) advance(next);
            }
        UNROLLED for (int at = 0; at < GROUP; at++) totals[row + at] = sums[at];
    }
    const double *lanes = (const double *)totals;
    for (Size row = 0; row < x.rows; row++) {
        double total = lanes[row * LANES];
        UNROLLED for (int lane = 1; lane < LANES; lane++) total += lanes[row * LANES + lane];
        out[row] = total;
    }
}

/* Add one panel of a tile to its sums. Its rows, times their roots, are stored in `packed`, or else
   squared and summed. */
LOOP void NAMED(read_panel)(Tile x, Size panel, const Factors *factors, Vector *totals, Size panels,
                            Vector *packed, Cursor *next) {
    const double *cells = x.cells + NAMED(first_column)(panel, x.columns);
    Vector sums[AGAINST + 1] = {0};
#pragma GCC unroll 4
    for (Size row = 0; row < x.rows; row++) {
        Vector loaded = *(const Vector *)(cells + row * x.row_step);
        advance(next);
        UNROLLED for (int at = 0; at < AGAINST; at++)
            sums[at] += loaded * factors->against[at][row];
        loaded *= factors->roots[row];
        if (packed) packed[row] = loaded;
        else sums[AGAINST] += loaded * loaded;
    }
    if (packed) packed[x.rows] = (Vector){0};  /* rows are multiplied in pairs */
    UNROLLED for (int at = 0; at <= AGAINST; at++) totals[at * panels + panel] += sums[at];
}

/* Add the products of one packed panel, from lane `from` on, with `count` others to the Gram
   matrix. Both are constants wherever this is called, so that the sums stay in registers. */
LOOP void NAMED(multiply)(const Vector *left, int from, const Vector *right, int count, Size rows,
                          Vector *gram, Size panels, Cursor *next) {
    Vector sums[LANES][SPAN] = {0};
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

LOOP void NAMED(lower_triangle)(Tile tile, const Vector *packed, Vector *gram, Size panels,
                                Cursor next) {
    for (Size right = 0; right < panels; right += SPAN)
        for (Size left = right; left < panels; left++) {
            const Vector *a = packed + left * PANEL, *b = packed + right * PANEL;
            Vector *out = gram + left * LANES * panels + right;
            int half_repeated = left * LANES + LANES / 2 >= tile.columns;
#define MULTIPLY(from, count) NAMED(multiply)(a, from, b, count, tile.rows, out, panels, &next)
            if (left == right) MULTIPLY(0, 1);
            else if (left == right + 1) MULTIPLY(0, 2);
#if SPAN == 6
            else if (left == right + 2) MULTIPLY(0, 3);
            else if (left == right + 3) MULTIPLY(0, 4);
            else if (left == right + 4) MULTIPLY(0, 5);
#endif
            else if (!half_repeated) MULTIPLY(0, SPAN);
            else MULTIPLY(LANES / 2, SPAN);
#undef MULTIPLY
        }
}

/* A model brings its own vectors, and its curvatures weigh the Gram matrix. Returns whether there
   was memory to work in. */
__attribute__((TARGET))
static int NAMED(products)(Matrix x, Vectors against, const double *weights, Model *model,
                           Results out) {
    Size panels = NAMED(count_panels)(x.columns);
    Size vectors = panels * (AGAINST + 1 + TILE + (out.gram ? PANEL + LANES * panels : 0));
    char *memory = calloc(vectors + 1, sizeof(Vector));
    if (!memory) return 0;
    Vector *totals = (Vector *)(memory + -(uintptr_t)memory % sizeof(Vector));
    Vector *room = totals + (AGAINST + 1) * panels, *packed = room + TILE * panels;
    Vector *gram = out.gram ? packed + PANEL * panels : NULL;
    double plain_sums[AGAINST][TILE] = {0};
    Terms terms = {0};

    for (Size first = 0; first < x.rows; first += TILE) {
        Tile tile = NAMED(tile_at)(x, first, room);
        Factors factors = {
            {terms.slope, gram ? terms.bend : terms.weight, gram ? terms.skew : terms.target}};
        for (Size at = 0; at < against.count; at++)
            factors.against[at] = against.cells + at * x.rows + first;
        /* The next tile is fetched evenly, over the longest work on this one. */
        Size steps = gram ? panels * (panels + SPAN) / (4 * SPAN) + 1
                          : panels + (model ? panels / 2 : 0);
        Cursor next = next_tile(x, first, steps);
        take(factors.roots, weights, 1, first, tile.rows);
        if (model) {
            double product[TILE];
            if (gram) NAMED(times_tile)(tile, model->slopes, product, NULL);
            else NAMED(times_tile)(tile, model->slopes, product, &next);
            find_terms(model, product, first, tile.rows, &terms);
            if (gram) take(factors.roots, terms.bend, 0, 0, tile.rows);
        }
        if (weights || (model && gram))
            for (Size at = 0; at < tile.rows; at++) factors.roots[at] = sqrt(factors.roots[at]);
        for (Size at = 0; at < AGAINST; at++)
            for (Size row = 0; row < tile.rows; row++)
                plain_sums[at][row] += factors.against[at][row];
        for (Size at = 0; at < panels; at++)
            if (gram) NAMED(read_panel)(tile, at, &factors, totals, panels, packed + at * PANEL, 0);
            else NAMED(read_panel)(tile, at, &factors, totals, panels, NULL, &next);
        if (gram) NAMED(lower_triangle)(tile, packed, gram, panels, next);
    }

    const double *sums = (const double *)totals, *crossed = (const double *)gram;
    for (Size at = 0; at < AGAINST; at++) out.sums[at * (1 + x.columns)] = tile_sum(plain_sums[at]);
    for (Size column = 0, width = panels * LANES; column < x.columns; column++) {
        Size place = NAMED(place)(column, x.columns);
        for (Size at = 0; at < AGAINST; at++)
            out.sums[at * (1 + x.columns) + 1 + column] = sums[at * width + place];
        if (out.diagonal) out.diagonal[column] = sums[AGAINST * width + place];
        for (Size other = 0; gram && other <= column; other++)
            out.gram[other * out.gram_step + column] = out.gram[column * out.gram_step + other] =
                crossed[place * width + NAMED(place)(other, x.columns)];
    }
    free(memory);
    return 1;
}

#undef Vector
#undef Singles
#undef LOOP
#undef LANES
#undef SPAN
#undef TARGET
#undef NAMED
