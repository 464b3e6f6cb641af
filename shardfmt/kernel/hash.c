/* The hash of long inputs for each instruction set, and the choice between them. */
#include "hash.h"

#ifdef __x86_64__
#include <immintrin.h>
#define FENCE _mm_sfence
#define REGISTER "+x"

#define NAMED(x) x##_sse2
#define TARGET
#define WIDTH 16
#define SWAP(v) _mm_shuffle_epi32((__m128i)(v), 0x4E)
#define MULTIPLY(a, b) _mm_mul_epu32((__m128i)(a), (__m128i)(b))
#define STREAM(at, v) _mm_stream_si128((__m128i *)(at), (__m128i)(v))
#include "stripes.h"

#define NAMED(x) x##_avx2
#define TARGET __attribute__((target("avx2")))
#define WIDTH 32
#define SWAP(v) _mm256_shuffle_epi32((__m256i)(v), 0x4E)
#define MULTIPLY(a, b) _mm256_mul_epu32((__m256i)(a), (__m256i)(b))
#define STREAM(at, v) _mm256_stream_si256((__m256i *)(at), (__m256i)(v))
#include "stripes.h"

#else
#include <arm_neon.h>
#define FENCE() (void)0
#define REGISTER "+w"

#define NAMED(x) x##_neon
#define TARGET
#define WIDTH 16
#define SWAP(v) vextq_u64((uint64x2_t)(v), (uint64x2_t)(v), 1)
#define MULTIPLY(a, b) vmull_u32(vmovn_u64((uint64x2_t)(a)), vmovn_u64((uint64x2_t)(b)))
#define STREAM(at, v) memcpy(at, &v, WIDTH) /* These processors detect long runs of stores themselves. */
#include "stripes.h"
#endif

uint64_t (*hash_long)(const uint8_t *in, size_t size, uint8_t *copy, uintptr_t next);
bool uses_avx2;

const char *use_instructions(const char *name) {
    const struct {
        const char *name;
        bool available;
        uint64_t (*loop)(const uint8_t *, size_t, uint8_t *, uintptr_t);
    } sets[] = {
#ifdef __x86_64__
        {"avx2", __builtin_cpu_supports("avx2"), hash_long_avx2},
        {"sse2", true, hash_long_sse2},
#else
        {"neon", true, hash_long_neon},
#endif
    };
    for (size_t i = 0; i < sizeof sets / sizeof *sets; i++) {
        if (sets[i].available && (!name || !strcmp(name, sets[i].name))) {
            hash_long = sets[i].loop;
            uses_avx2 = !strcmp(sets[i].name, "avx2");
            return sets[i].name;
        }
    }
    return NULL;
}
