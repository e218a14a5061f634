/* Elementwise arithmetic, as torch defines it, NaN included. A boolean is 0 or 1.
 *
 * Formulas run on whole vectors only, so that rounding does not depend on a seed's place in a tensor.
 */
#include "lanes.h"

INLINE lanes truth(mask condition) { return (lanes)(condition & (mask)all(1)); }
INLINE lanes magnitude(lanes x) { return (lanes)((mask)x & INT32_MAX); }
INLINE lanes at_least(lanes x, lanes low) { return choose(x < low, low, x); }
INLINE lanes at_most(lanes x, lanes high) { return choose(x > high, high, x); }

/* Splits x into n·ln 2 + r. Returns exp(r) − 1, by Taylor's series. */
INLINE lanes reduced_expm1(lanes x, mask *n) {
    const float rounder = 0x1.8p23f; /* adding this leaves the nearest integer in the low bits */
    lanes shifted = x * 1.44269504f + rounder, whole = shifted - rounder;
    /* ln 2 is in two parts, of which the first multiplies exactly. */
    lanes r = x - whole * 0x1.62ep-1f - whole * 3.19461849e-5f, series = all(1.f / 5040);
    *n = (mask)shifted - (mask)all(rounder);
    series = ((((series * r + 1.f / 720) * r + 1.f / 120) * r + 1.f / 24) * r + 1.f / 6) * r + 0.5f;
    return series * r * r + r;
}

INLINE lanes two_to(mask n) { return (lanes)((n + 127) << 23); }

INLINE lanes exponential(lanes x) {
    mask n;
    lanes fraction = 1 + reduced_expm1(at_most(at_least(x, all(-104)), all(89)), &n);
    return fraction * two_to(n >> 1) * two_to(n - (n >> 1)); /* two factors reach 0 and infinity */
}

INLINE lanes hyperbolic_tangent(lanes x) {
    mask n;
    lanes fraction = reduced_expm1(2 * at_most(magnitude(x), all(10)), &n);
    lanes expm1 = fraction * two_to(n) + (two_to(n) - 1);
    return (lanes)((mask)(expm1 / (expm1 + 2)) | ((mask)x & INT32_MIN));
}

/* log(1 + t) = 2·artanh(t / (2 + t)), whose series is short for t in [0, 1]. */
INLINE lanes small_log1p(lanes t) {
    lanes s = t / (2 + t), series = {0};
    for (int odd = 15; odd > 0; odd -= 2) series = series * (s * s) + 1.f / odd;
    return 2 * s * series;
}

#define FORMULA(name, expression)                                                    \
    void formula_##name(count vectors, const lanes *const *in, lanes *out) {         \
        const lanes *first = in[0], *second = in[1], *third = in[2];                 \
        for (count i = 0; i < vectors; i++) {                                        \
            __attribute__((unused)) lanes a = first[i], b = second[i], c = third[i]; \
            out[i] = expression;                                                     \
        }                                                                            \
    }

FORMULA(copy, a)
FORMULA(add, a + c * b)
FORMULA(mul, a * b)
FORMULA(div, a / b)
FORMULA(lerp, choose(magnitude(c) < 0.5f, a + c * (b - a), b - (1 - c) * (b - a)))
FORMULA(clamp, at_most(at_least(a, b), c))
FORMULA(where, choose(a != 0, b, c))
FORMULA(eq, truth(a == b))
FORMULA(ge, truth(a >= b))
FORMULA(gt, truth(a > b))
FORMULA(and, truth((a != 0) & (b != 0)))
FORMULA(exp, exponential(a))
FORMULA(tanh, hyperbolic_tangent(a))
FORMULA(tanh_backward, a * (1 - b * b))
FORMULA(softplus, at_least(a, all(0)) + small_log1p(exponential(-magnitude(a))))
FORMULA(softplus_backward, a / (1 + exponential(-b)))
