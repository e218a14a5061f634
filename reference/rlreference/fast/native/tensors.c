/* Applies a formula or a reduction to tensors of any layout, a block of floats at a time. */
#include <math.h>

#include "lanes.h"

#define BLOCK 512

enum { FLOAT32, BOOL, INT64 }; /* as in operations.py */

/* A tensor's elements, in order, are runs of `length` that lie `stride` apart. Run i begins at `starts[i]`. */
typedef struct {
    void *data;
    count type, length, stride;
    const count *starts;
} operand;

/* Runs `statement` for `n` elements from `first`, with the element's place as `at` and its number as `i`.
 * A constant `step` lets the compiler vectorise. */
#define EACH(o, step, statement)                                                               \
    for (count run = first / o.length, skip = first % o.length, i = 0; i < n; run++, skip = 0) \
        for (count at = o.starts[run] + skip * step, end = least(n, i + o.length - skip); i < end; i++, at += step) \
            statement

/* Where whole vectors lie in the tensor as they would in a block, they need no copy. */
INLINE float *in_place(const operand o, count first, count n) {
    count skip = first % o.length;
    int fits = o.type == FLOAT32 && o.stride == 1 && skip + n <= o.length && n % LANES == 0;
    return fits ? (float *)o.data + o.starts[first / o.length] + skip : NULL;
}

static const float *load(const operand o, count first, count n, float *restrict block) {
    const float *floats = in_place(o, first, n);
    if (floats) return floats;
    floats = o.data;
    if (o.type == INT64) EACH(o, o.stride, block[i] = ((const int64_t *)o.data)[at]);
    else if (o.type == BOOL && o.stride == 1) EACH(o, 1, block[i] = ((const uint8_t *)o.data)[at]);
    else if (o.type == BOOL) EACH(o, o.stride, block[i] = ((const uint8_t *)o.data)[at]);
    else if (o.stride == 0) EACH(o, 0, block[i] = floats[at]);
    else if (o.stride == 1) EACH(o, 1, block[i] = floats[at]);
    else EACH(o, o.stride, block[i] = floats[at]);
    return block;
}

static void store(const operand o, count first, count n, const float *restrict block) {
    if (o.type == INT64) EACH(o, o.stride, ((int64_t *)o.data)[at] = block[i]);
    else if (o.type == BOOL && o.stride == 1) EACH(o, 1, ((uint8_t *)o.data)[at] = block[i] != 0);
    else if (o.type == BOOL) EACH(o, o.stride, ((uint8_t *)o.data)[at] = block[i] != 0);
    else if (o.stride == 1) EACH(o, 1, ((float *)o.data)[at] = block[i]);
    else EACH(o, o.stride, ((float *)o.data)[at] = block[i]);
}

typedef struct {
    void (*formula)(count vectors, const lanes *const *in, lanes *out);
    count size, inputs;
    operand out, in[];
} mapping;

void map(const mapping *m) {
    lanes blocks[4][BLOCK / LANES];
    const lanes *in[3] = {blocks[0], blocks[1], blocks[2]};
    for (count first = 0; first < m->size; first += BLOCK) {
        count n = least(BLOCK, m->size - first);
        for (count i = 0; i < m->inputs; i++) {
            int constant = m->in[i].stride == 0 && m->in[i].length == m->size;
            if (!first || !constant) in[i] = (const lanes *)load(m->in[i], first, n, (float *)blocks[i]);
        }
        lanes *out = (lanes *)in_place(m->out, first, n);
        m->formula((n + LANES - 1) / LANES, in, out ? out : blocks[3]);
        if (!out) store(m->out, first, n, (float *)blocks[3]);
    }
}

/* Output i is made of the `group` inputs from i * group: their minimum, or their sum times `scale`. */
typedef struct {
    count size, group, minimum;
    double scale;
    operand out, in;
} reduction;

void reduce(const reduction *r) {
    float block[BLOCK], results[BLOCK];
    const count group = r->group, minimum = r->minimum;
    const double empty = minimum ? INFINITY : 0;
    double total = empty;
    for (count first = 0, seen = 0; first < r->size; first += BLOCK) {
        count n = least(BLOCK, r->size - first), made = 0;
        const float *in = load(r->in, first, n, block);
        for (count i = 0; i < n; i++) {
            double x = in[i];
            total = !minimum ? total + x : isnan(x) ? x : x < total ? x : total;
            if (++seen == group) results[made++] = total * r->scale, total = empty, seen = 0;
        }
        store(r->out, first / group, made, results);
    }
}
