/* XXH3-64 with seed 0 and the default secret, as version 0.2.0 of the xxHash specification defines it.
 *
 * Inputs of up to 240 bytes are hashed here, inline. Longer ones go to the vector loops of hash.c.
 */
#ifndef SHARDFMT_HASH_H
#define SHARDFMT_HASH_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if !(defined(__x86_64__) || defined(__aarch64__)) || __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "The kernel needs GCC or Clang on x86-64 or little-endian arm64. Elsewhere the NumPy twin serves."
#endif

#define INLINE static inline __attribute__((always_inline))

#define PRIME32_1 0x9E3779B1ULL
#define PRIME32_2 0x85EBCA77ULL
#define PRIME32_3 0xC2B2AE3DULL
#define PRIME64_1 0x9E3779B185EBCA87ULL
#define PRIME64_2 0xC2B2AE3D27D4EB4FULL
#define PRIME64_3 0x165667B19E3779F9ULL
#define PRIME64_4 0x85EBCA77C2B2AE63ULL
#define PRIME64_5 0x27D4EB2F165667C5ULL
#define PRIME_MX1 0x165667919E3779F9ULL
#define PRIME_MX2 0x9FB21C651E98DF25ULL

enum { LONGEST_SHORT = 240 };

/* The specification's 192 bytes, as little-endian words. */
static const uint64_t SECRET_WORDS[24] = {
    0xBE4BA423396CFEB8, 0x1CAD21F72C81017C, 0xDB979083E96DD4DE, 0x1F67B3B7A4A44072,
    0x78E5C0CC4EE679CB, 0x2172FFCC7DD05A82, 0x8E2443F7744608B8, 0x4C263A81E69035E0,
    0xCB00C391BB52283C, 0xA32E531B8B65D088, 0x4EF90DA297486471, 0xD8ACDEA946EF1938,
    0x3F349CE33F76FAA8, 0x1D4F0BC7C7BBDCF9, 0x3159B4CD4BE0518A, 0x647378D9C97E9FC8,
    0xC3EBD33483ACC5EA, 0xEB6313FAFFA081C5, 0x49DAF0B751DD0D17, 0x9E68D429265516D3,
    0xFCA1477D58BE162B, 0xCE31D07AD1B8F88F, 0x280416958F3ACB45, 0x7E404BBBCAFBD7AF,
};
#define SECRET ((const uint8_t *)SECRET_WORDS)

/* Hashes more than LONGEST_SHORT bytes, and stores them in `copy` unless that is NULL. For each cache line that it
 * reads, it prefetches one from the address `next` onwards. That address is never dereferenced. */
extern uint64_t (*hash_long)(const uint8_t *in, size_t size, uint8_t *copy, uintptr_t next);

/* Makes `hash_long` use "avx2", "sse2" or "neon", or the best of them for NULL. Returns the name, or NULL if this
 * processor lacks that instruction set. */
const char *use_instructions(const char *name);
extern bool uses_avx2; /* What it chose, for other loops. */

INLINE uint64_t load64(const uint8_t *at) {
    uint64_t word;
    memcpy(&word, at, sizeof word);
    return word;
}

INLINE uint64_t load32(const uint8_t *at) {
    uint32_t word;
    memcpy(&word, at, sizeof word);
    return word;
}

INLINE uint64_t rotate(uint64_t x, int bits) { return x << bits | x >> (64 - bits); }

/* The two halves of a 128-bit product, combined. */
INLINE uint64_t fold(uint64_t a, uint64_t b) {
    __extension__ unsigned __int128 product = (unsigned __int128)a * b;
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

INLINE uint64_t avalanche(uint64_t x) {
    x = (x ^ x >> 37) * PRIME_MX1;
    return x ^ x >> 32;
}

INLINE uint64_t avalanche_xxh64(uint64_t x) {
    x = (x ^ x >> 33) * PRIME64_2;
    x = (x ^ x >> 29) * PRIME64_3;
    return x ^ x >> 32;
}

INLINE uint64_t secret_pair(size_t at) { return load64(SECRET + at) ^ load64(SECRET + at + 8); }

/* Mixes 16 bytes of input with the 16 bytes of the secret at `at`. */
INLINE uint64_t mix(const uint8_t *in, size_t at) {
    return fold(load64(in) ^ load64(SECRET + at), load64(in + 8) ^ load64(SECRET + at + 8));
}

INLINE uint64_t hash_tiny(const uint8_t *in, size_t size) {
    if (size > 8) {
        uint64_t low = secret_pair(24) ^ load64(in), high = secret_pair(40) ^ load64(in + size - 8);
        return avalanche(size + __builtin_bswap64(low) + high + fold(low, high));
    }
    if (size >= 4) {
        uint64_t x = secret_pair(8) ^ (load32(in) << 32 | load32(in + size - 4));
        x = (x ^ rotate(x, 49) ^ rotate(x, 24)) * PRIME_MX2;
        x = (x ^ ((x >> 35) + size)) * PRIME_MX2;
        return x ^ x >> 28;
    }
    if (size == 0) return avalanche_xxh64(secret_pair(56));
    uint64_t packed = in[size - 1] | size << 8 | (uint64_t)in[0] << 16 | (uint64_t)in[size / 2] << 24;
    return avalanche_xxh64(load32(SECRET) ^ load32(SECRET + 4) ^ packed);
}

static inline uint64_t hash_medium(const uint8_t *in, size_t size) {
    uint64_t sum = size * PRIME64_1;
    if (size <= 128) {
        for (size_t i = 0; i * 32 < size; i++) {
            sum += mix(in + i * 16, i * 32) + mix(in + size - 16 - i * 16, i * 32 + 16);
        }
        return avalanche(sum);
    }
    for (size_t i = 0; i < 8; i++) sum += mix(in + i * 16, i * 16);
    sum = avalanche(sum);
    for (size_t i = 8; i < size / 16; i++) sum += mix(in + i * 16, (i - 8) * 16 + 3);
    return avalanche(sum + mix(in + size - 16, 119));
}

/* The hash of `size` bytes. `next` is as for `hash_long`. */
INLINE uint64_t hash(const uint8_t *in, size_t size, uintptr_t next) {
    if (size > LONGEST_SHORT) return hash_long(in, size, NULL, next);
    return size > 16 ? hash_medium(in, size) : hash_tiny(in, size);
}

/* memcpy, without the call for the short values that tables are full of. */
INLINE void copy_bytes(uint8_t *out, const uint8_t *in, size_t size) {
    if (size > 16) {
        memcpy(out, in, size);
    } else if (size >= 8) {
        memcpy(out, in, 8);
        memcpy(out + size - 8, in + size - 8, 8);
    } else if (size >= 4) {
        memcpy(out, in, 4);
        memcpy(out + size - 4, in + size - 4, 4);
    } else {
        for (size_t i = 0; i < size; i++) out[i] = in[i];
    }
}

/* Copies `size` bytes, and returns the hash of the copy: the source may be a mapped file, and change meanwhile. */
INLINE uint64_t copy_and_hash(uint8_t *out, const uint8_t *in, size_t size, uintptr_t next) {
    if (size > LONGEST_SHORT) return hash_long(in, size, out, next);
    copy_bytes(out, in, size);
    return hash(out, size, next);
}

#endif
