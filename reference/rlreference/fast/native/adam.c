/* One step of Adam (Kingma and Ba 2015, algorithm 1), in one pass over memory. */
#include <math.h>

#include "lanes.h"

typedef struct {
    count size;
    float *weights, *means, *squares;
    const float *gradients, *step;
    double lr, beta1, beta2, eps;
} adam_step;

typedef struct {
    float gain1, gain2, beta2, rate, unbias, eps;
} adam_rates;

INLINE void adam_vector(const adam_rates r, lanes *weight, lanes *mean, lanes *square, const lanes gradient) {
    lanes m = *mean + r.gain1 * (gradient - *mean), v = r.beta2 * *square + r.gain2 * gradient * gradient, root;
    for (int i = 0; i < LANES; i++) root[i] = sqrtf(v[i]);
    *mean = m, *square = v;
    *weight -= r.rate * m / (root * r.unbias + r.eps);
}

void adam(const adam_step *step) {
    const adam_step s = *step;
    const adam_rates rates = {
        1 - s.beta1, 1 - s.beta2, s.beta2, s.lr / (1 - pow(s.beta1, *s.step)), 1 / sqrt(1 - pow(s.beta2, *s.step)), s.eps,
    };
    count at = 0;
    for (; at + LANES <= s.size; at += LANES)
        adam_vector(rates, (lanes *)(s.weights + at), (lanes *)(s.means + at), (lanes *)(s.squares + at),
                    *(const lanes *)(s.gradients + at));
    /* The last few fill a vector too, so that rounding does not depend on a seed's place. */
    float *rest[4] = {s.weights + at, s.means + at, s.squares + at, (float *)s.gradients + at};
    lanes spare[4] = {0};
    for (int i = 0; i < 4; i++) memcpy(spare + i, rest[i], (s.size - at) * sizeof(float));
    adam_vector(rates, spare, spare + 1, spare + 2, spare[3]);
    for (int i = 0; i < 3; i++) memcpy(rest[i], spare + i, (s.size - at) * sizeof(float));
}
