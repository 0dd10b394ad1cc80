"""The fixed start of the C file: what differs between compilers and CPUs, behind macros."""

PRELUDE = """\
#if defined(__FAST_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "This model needs IEEE floats. Compile it without -ffast-math, -Ofast or -ffinite-math-only."
#elif defined(__has_warning)
#if __has_warning("-Wnan-infinity-disabled") /* No macro tells of Clang's -fno-honor-nans. */
#pragma clang diagnostic error "-Wnan-infinity-disabled"
static __attribute__((unused)) int sw_is_special(float x) {
  return __builtin_isnan(x) || __builtin_isinf(x);
}
#endif
#endif

/* Floats are computed as written, whatever the flags: no sum is reordered, no division becomes a
 * product, and a product and a sum are fused only where the model says so. */
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("fp-contract=off", "no-unsafe-math-optimizations", "no-associative-math")
#pragma GCC optimize("no-reciprocal-math", "signed-zeros")
#else
#if defined(__clang__) && __clang_major__ >= 12
#pragma clang diagnostic ignored "-Wignored-pragmas" /* Some targets lack the first of these. */
#pragma float_control(precise, on)
#pragma clang fp reassociate(off)
#elif defined(_MSC_VER)
#pragma float_control(precise, on)
#endif
#pragma STDC FP_CONTRACT OFF
#endif
typedef char sw_compile_without_fsingle_precision_constant[sizeof 1.0 == sizeof(double) ? 1 : -1];

#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* Define SW_VECTORS as 0 for standard C alone. */
#ifndef SW_VECTORS
#if defined(__clang__) && (defined(__SSE2__) || defined(__ARM_NEON))
#define SW_VECTORS 1
#elif defined(__GNUC__) && __GNUC__ >= 9 && (defined(__SSE2__) || defined(__aarch64__))
#define SW_VECTORS 1
#else
#define SW_VECTORS 0
#endif
#endif

#if SW_VECTORS
#if defined(__FMA__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif
#define SW_VECTOR(name, type, n) typedef type name __attribute__((vector_size(n * sizeof(type))))
#define SW_LANE(vector, i) (vector)[i]
#define SW_LANES(...) {__VA_ARGS__}
#define SW_BLEND(type, mask, a, b) (((type)(mask) & (type)(a)) | (~(type)(mask) & (type)(b)))
#define SW_PREFETCH(buffer, i) \\
  __builtin_prefetch((const void *)((uintptr_t)(buffer) + (size_t)(i) * sizeof *(buffer)), 0, 2)
#else
#define SW_VECTOR(name, type, n) typedef struct { type lane[n]; } name
#define SW_LANE(vector, i) (vector).lane[i]
#define SW_LANES(...) {{__VA_ARGS__}}
#define SW_PREFETCH(buffer, i) ((void)(buffer), (void)(i))
#endif

/* A vector of more bytes than a register is a pair of halves. GCC would keep it in memory. */
#if defined(__AVX512F__)
#define SW_SPLIT(bytes) (SW_VECTORS && bytes > 64)
#elif defined(__AVX__)
#define SW_SPLIT(bytes) (SW_VECTORS && bytes > 32)
#else
#define SW_SPLIT(bytes) (SW_VECTORS && bytes > 16)
#endif

#if defined(__GNUC__)
#define SW_INLINE static inline __attribute__((always_inline, unused))
#define SW_KERNEL static __attribute__((noinline))
#else
#define SW_INLINE static inline
#define SW_KERNEL static
#endif

/* Without the instruction, libm's fma is far too slow. */
#if defined(FP_FAST_FMAF) || defined(__FMA__) || defined(__ARM_FEATURE_FMA)
#define SW_HAS_FMAF 1
#define SW_FMAF(a, b, c) fmaf(a, b, c)
#else
#define SW_HAS_FMAF 0
#define SW_FMAF(a, b, c) ((a) * (b) + (c))
#endif
#if defined(FP_FAST_FMA) || defined(__FMA__) || defined(__aarch64__)
#define SW_HAS_FMA 1
#define SW_FMA(a, b, c) fma(a, b, c)
#else
#define SW_HAS_FMA 0
#define SW_FMA(a, b, c) ((a) * (b) + (c))
#endif
"""

FUNCTIONS = {
    "sw_floordiv": """\
SW_INLINE ptrdiff_t sw_floordiv(ptrdiff_t a, ptrdiff_t b) {
  return a < 0 ? -1 - (-1 - a) / b : a / b;
}""",
    "sw_mod": """\
SW_INLINE ptrdiff_t sw_mod(ptrdiff_t a, ptrdiff_t b) {
  return a < 0 ? b - 1 - (-1 - a) % b : a % b;
}""",
    "sw_popcount": """\
SW_INLINE int sw_popcount(uint64_t a) {
  a -= (a >> 1) & 0x5555555555555555u;
  a = (a & 0x3333333333333333u) + ((a >> 2) & 0x3333333333333333u);
  return (int)((((a + (a >> 4)) & 0x0F0F0F0F0F0F0F0Fu) * 0x0101010101010101u) >> 56);
}""",
}
