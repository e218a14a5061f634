/* The processor's vector of floats, and the types that every kernel shares. */
#pragma once
#include <stdint.h>
#include <string.h>

#if defined(__AVX512F__)
#define LANES 16
#ifndef __clang__
#pragma GCC target("prefer-vector-width=512") /* or plain loops use half of each register */
#endif
#elif defined(__AVX__)
#define LANES 8
#else
#define LANES 4
#endif
#define INLINE static inline __attribute__((always_inline))

/* A kernel takes one struct whose fields are each a count, a double or a pointer. calls.py packs them. */
typedef int64_t count;
typedef float lanes __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t mask __attribute__((vector_size(4 * LANES)));

INLINE count least(count a, count b) { return a < b ? a : b; }
INLINE lanes all(float x) { return x - (lanes){0}; }
INLINE lanes choose(mask condition, lanes a, lanes b) {
    return (lanes)((condition & (mask)a) | (~condition & (mask)b));
}
