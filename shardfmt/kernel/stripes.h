/* XXH3's loop over long inputs, for one instruction set. hash.c includes this once for each, after defining:
 *
 *   NAMED(x)        x with the set's name appended     TARGET   the attribute that enables the set
 *   WIDTH           the bytes in a vector              SWAP(v)  v with neighbouring lanes exchanged
 *   MULTIPLY(a, b)  the 64-bit products of the lanes' low 32 bits
 *   STREAM(at, v)   a store that bypasses the caches   FENCE()  what makes such stores visible to other threads
 *   REGISTER        the constraint for a vector that is read and written in a register
 */
#define Vector NAMED(Vector)
#define VECTORS (64 / WIDTH)

typedef uint64_t Vector __attribute__((vector_size(WIDTH)));

/* The specification adds each input word to the neighbouring accumulator. Here the words are summed in `words`, and
 * exchanged only once a block. */
TARGET INLINE void NAMED(stripe)(Vector *sums, Vector *words, const uint8_t *in, size_t secret, uint8_t *copy,
                                 bool stream) {
#pragma GCC unroll 4
    for (size_t v = 0; v < VECTORS; v++) {
        Vector data, key;
        memcpy(&data, in + v * WIDTH, WIDTH);
        memcpy(&key, SECRET + secret + v * WIDTH, WIDTH);
        if (copy) __asm__("" : REGISTER(data)); /* Or the compiler could load it twice: to copy, and to hash. */
        if (stream) STREAM(copy + v * WIDTH, data);
        else if (copy) memcpy(copy + v * WIDTH, &data, WIDTH);
        key ^= data;
        sums[v] += (Vector)MULTIPLY(key, key >> 32);
        words[v] += data;
    }
}

TARGET INLINE void NAMED(scramble)(Vector *sums, Vector *words) {
    const Vector zero = {0}, prime = zero + PRIME32_1;
#pragma GCC unroll 4
    for (size_t v = 0; v < VECTORS; v++) {
        Vector sum = sums[v] + (Vector)SWAP(words[v]), key;
        memcpy(&key, SECRET + 128 + v * WIDTH, WIDTH);
        sum ^= sum >> 47 ^ key;
        sums[v] = (Vector)MULTIPLY(sum, prime) + ((Vector)MULTIPLY(sum >> 32, prime) << 32);
        words[v] = zero;
    }
}

TARGET INLINE uint64_t NAMED(stripes)(const uint8_t *in, size_t size, uint8_t *copy, bool stream, uintptr_t next) {
    uint64_t lanes[8] = {PRIME32_3, PRIME64_1, PRIME64_2, PRIME64_3, PRIME64_4, PRIME32_2, PRIME64_5, PRIME32_1};
    Vector sums[VECTORS], words[VECTORS] = {{0}};
    memcpy(sums, lanes, sizeof lanes);
    size_t last = size - 64;
    for (size_t at = 0; at < last; at += 64) {
        __builtin_prefetch((const void *)(next + at));
        NAMED(stripe)(sums, words, in + at, at % 1024 / 8, copy ? copy + at : NULL, stream);
        if (at % 1024 == 1024 - 64) NAMED(scramble)(sums, words);
    }
    __builtin_prefetch((const void *)(next + last));
    __builtin_prefetch((const void *)(next + size));
    if (stream) FENCE();
    NAMED(stripe)(sums, words, in + last, 121, copy ? copy + last : NULL, false);
#pragma GCC unroll 4
    for (size_t v = 0; v < VECTORS; v++) sums[v] += (Vector)SWAP(words[v]);
    memcpy(lanes, sums, sizeof lanes);
    uint64_t result = size * PRIME64_1;
    for (size_t i = 0; i < 4; i++) result += mix((const uint8_t *)(lanes + 2 * i), 11 + 16 * i);
    return avalanche(result);
}

/* Three copies of the loop, so that none tests for each vector. A batch of large values does not stay in the caches
 * anyway, and streaming it saves reading the memory that is about to be overwritten. */
TARGET static uint64_t NAMED(hash_long)(const uint8_t *in, size_t size, uint8_t *copy, uintptr_t next) {
    if (!copy) return NAMED(stripes)(in, size, NULL, false, next);
    if (size >= 1 << 16 && (uintptr_t)copy % 64 == 0) return NAMED(stripes)(in, size, copy, true, next);
    return NAMED(stripes)(in, size, copy, false, next);
}

#undef Vector
#undef VECTORS
#undef NAMED
#undef TARGET
#undef WIDTH
#undef SWAP
#undef MULTIPLY
#undef STREAM
