/* Forward and backward passes of many small ReLU networks, one network at a time so that it stays in cache.
 *
 * Matrices are row-major. Each layer stores its weights [inputs, padded outputs], then its padded biases,
 * where "padded" means rounded up to a multiple of PAD. stack.py defines this layout.
 */
#include "lanes.h"

#define PAD 16
/* A tile's sums and one row of `b` must fit the vector registers: 32 with AVX-512, otherwise 16. */
#define WIDE_ROWS 6
#define WIDE_VECTORS (LANES == 16 ? 4 : 2)
#define NARROW_ROWS (LANES == 16 ? 8 : 4)

/* out[m, n] = a[m, k] @ b[k, n] + bias. `a` has free strides, which gives its transpose for nothing. */
typedef struct {
    count m, n, k;
    const float *a;
    count a_row, a_column;
    const float *b, *bias;
    int relu;
    float *out;
    const float *active; /* if given, row r of `out` is zero wherever row `kept[r]` of this is */
    const int32_t *kept;
} product;

static count padded(count width) { return (width + PAD - 1) / PAD * PAD; }

/* `rows` and `vectors` are constants at every call, so `sum` lives in registers. */
INLINE void tile(const product p, count row, count column, const int rows, const int vectors) {
    const lanes zero = {0};
    lanes sum[8][4];
    for (int r = 0; r < rows; r++)
        for (int v = 0; v < vectors; v++) sum[r][v] = p.bias ? ((const lanes *)(p.bias + column))[v] : zero;
    /* Fetch what this tile ends by touching, and its share of the next strip of `b`, while it works. */
    for (count r = row; r < row + rows; r++)
        for (count at = column; at < column + vectors * LANES; at += PAD) {
            __builtin_prefetch(p.out + r * p.n + at, 1);
            if (p.active) __builtin_prefetch(p.active + p.kept[r] * p.n + at);
            if (r < p.k) __builtin_prefetch(p.b + r * p.n + at + vectors * LANES, 0, 2);
        }
    for (count k = 0; k < p.k; k++) {
        const lanes *b = (const lanes *)(p.b + k * p.n + column);
        for (int r = 0; r < rows; r++) {
            float a = p.a[(row + r) * p.a_row + k * p.a_column];
            for (int v = 0; v < vectors; v++) sum[r][v] += a * b[v];
        }
    }
#pragma GCC unroll 8
    for (int r = 0; r < rows; r++)
#pragma GCC unroll 4
        for (int v = 0; v < vectors; v++) {
            count at = column + v * LANES;
            mask bits = (mask)sum[r][v];
            if (p.relu) bits &= ~(sum[r][v] <= zero); /* NaN passes, as in torch */
            if (p.active) bits &= *(const lanes *)(p.active + p.kept[row + r] * p.n + at) != zero;
            *(lanes *)(p.out + (row + r) * p.n + at) = (lanes)bits;
        }
}

INLINE count strip(const product p, count column, const int rows, const int vectors) {
    if (p.m < rows)
        for (count row = 0; row < p.m; row++) tile(p, row, column, 1, vectors);
    else /* the last tile overlaps the one before it */
        for (count row = 0; row < p.m; row += rows)
            tile(p, row + rows > p.m ? p.m - rows : row, column, rows, vectors);
    return column + vectors * LANES;
}

static void multiply(const product p) {
    count column = 0;
    while (p.n - column >= WIDE_VECTORS * LANES) column = strip(p, column, WIDE_ROWS, WIDE_VECTORS);
    if (p.n - column >= 2 * LANES) column = strip(p, column, NARROW_ROWS, 2);
    if (p.n - column >= LANES) strip(p, column, NARROW_ROWS, 1);
}

/* out[columns, padded rows] = the transpose of in[rows, columns], whose columns are padded already. */
static void transpose(const float *in, count rows, count columns, float *out) {
    for (count row = 0; row < rows; row += PAD)
        for (count column = 0; column < columns; column += PAD) {
            lanes block[2][PAD * PAD / LANES];
            for (count r = 0; r < PAD; r++) {
                /* Padding repeats the last row: nothing reads the products that it goes into. */
                const float *source = in + least(row + r, rows - 1) * columns + column;
                memcpy((float *)block[0] + r * PAD, source, PAD * sizeof(float));
                __builtin_prefetch(in + (row + PAD) * columns + (column + r) * PAD, 0, 2); /* the next rows */
            }
            /* Riffling its two halves four times transposes a 16 x 16 block, and compiles to vector shuffles. */
#pragma GCC unroll 4
            for (int riffle = 0; riffle < 4; riffle++) {
                const float *from = (float *)block[riffle % 2];
                float *to = (float *)block[1 - riffle % 2];
                for (int i = 0; i < PAD * PAD / 2; i++) to[2 * i] = from[i], to[2 * i + 1] = from[PAD * PAD / 2 + i];
            }
            for (count c = 0; c < PAD; c++)
                memcpy(out + (column + c) * padded(rows) + row, (float *)block[0] + c * PAD, PAD * sizeof(float));
        }
}

typedef struct {
    count networks, seeds, rows, layers;
    count size;   /* parameters of one network */
    count hidden; /* hidden units of one network, padded */
    count widest; /* the largest padded width */
    const count *widths; /* inputs, then each layer's outputs; hidden widths are already padded */
    float *scratch;      /* (2 * rows + widest) * widest + rows floats */
} shape;

/* Network i reads x[i % seeds]. `hidden` receives the activations: every network's if `keep`, else the last's. */
typedef struct {
    shape shape;
    const float *weights, *x;
    float *hidden, *y;
    count keep;
} forward_pass;

void forward(const forward_pass *pass) {
    const shape *s = &pass->shape;
    const float *weights = pass->weights, *x = pass->x;
    float *hidden = pass->hidden, *y = pass->y, *scratch = s->scratch;
    count outputs = s->widths[s->layers];
    for (count network = 0; network < s->networks; network++) {
        const float *w = weights + network * s->size, *in = x + network % s->seeds * s->rows * s->widths[0];
        float *out = hidden + (pass->keep ? network * s->rows * s->hidden : 0);
        for (count layer = 0; layer < s->layers; layer++) {
            count k = s->widths[layer], n = padded(s->widths[layer + 1]);
            int last = layer == s->layers - 1;
            multiply((product){s->rows, n, k, in, k, 1, w, w + k * n, !last, last ? scratch : out});
            w += (k + 1) * n, in = out, out += s->rows * n;
        }
        for (count column = 0; column < outputs; column++)
            for (count row = 0; row < s->rows; row++)
                y[(network * s->rows + row) * outputs + column] = scratch[row * padded(outputs) + column];
    }
}

/* Writes `d_weights` and adds to `d_x`; either may be NULL. */
typedef struct {
    shape shape;
    const float *weights, *x, *hidden, *d_y;
    float *d_weights, *d_x;
} backward_pass;

void backward(const backward_pass *pass) {
    const shape *s = &pass->shape;
    const float *weights = pass->weights, *x = pass->x, *hidden = pass->hidden, *d_y = pass->d_y;
    float *d_weights = pass->d_weights, *d_x = pass->d_x, *scratch = s->scratch;
    const float one = 1;
    count inputs = s->widths[0], outputs = s->widths[s->layers];
    float *d_out = scratch, *d_in = d_out + s->rows * s->widest, *transposed = d_in + s->rows * s->widest;
    int32_t *kept = (int32_t *)(transposed + s->widest * s->widest);
    for (count network = 0; network < s->networks; network++) {
        count seed = network % s->seeds * s->rows * inputs, at = (network + 1) * s->size, rows = 0;
        const float *in = hidden + (network + 1) * s->rows * s->hidden;
        /* An actor's loss reaches each row through one twin only, so a frozen twin skips the other rows. */
        memset(d_out, 0, s->rows * padded(outputs) * sizeof(float));
        for (count row = 0; row < s->rows; row++) {
            int needed = d_weights != NULL;
            for (count column = 0; column < outputs; column++)
                needed |= (d_out[rows * padded(outputs) + column] = *d_y++) != 0;
            kept[rows] = row, rows += needed;
        }
        for (count layer = s->layers - 1; layer >= 0; layer--) {
            count k = s->widths[layer], n = padded(s->widths[layer + 1]);
            at -= (k + 1) * n;
            in = layer ? in - s->rows * k : x + seed;
            if (d_weights) {
                multiply((product){k, n, rows, in, 1, k, d_out, .out = d_weights + at});
                multiply((product){1, n, rows, &one, 0, 0, d_out, .out = d_weights + at + k * n});
            }
            if (!layer && !d_x) break;
            transpose(weights + at, k, n, transposed);
            multiply((product){rows, padded(k), s->widths[layer + 1], d_out, n, 1, transposed,
                               .out = d_in, .active = layer ? in : NULL, .kept = kept});
            float *done = d_out;
            d_out = d_in, d_in = done;
        }
        for (count row = 0; d_x && row < rows; row++)
            for (count column = 0; column < inputs; column++)
                d_x[seed + kept[row] * inputs + column] += d_out[row * padded(inputs) + column];
    }
}
