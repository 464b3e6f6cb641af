/* Loops that make numbers: the rounds of the shuffle, and the ids of tokens. */
#include "loops.h"

enum { ROUNDS = 12, TILE = 32 }; /* A round waits for the one before, so several positions go through side by side. */
enum { WALK_TILE = 256, MOST_TABLE_BITS = 13 };

INLINE uint64_t scramble(uint64_t x) {
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
    x = (x ^ x >> 27) * 0x94D049BB133111EB;
    return x ^ x >> 31;
}

bool feistel(size_t count, const uint64_t *which, size_t networks, const uint64_t *keys, const uint64_t *bits,
             uint64_t *values) {
    for (size_t first = 0; first < count; first += TILE) {
        size_t rows = count - first < TILE ? count - first : TILE;
        uint64_t high[TILE], low[TILE], width[TILE];
        for (size_t i = 0; i < rows; i++) {
            if (which[first + i] >= networks || bits[which[first + i]] > 63) return false;
            width[i] = (bits[which[first + i]] + 1) / 2;
            high[i] = values[first + i] >> width[i];
            low[i] = values[first + i] & ((1ULL << width[i]) - 1);
        }
        for (size_t round = 0; round < ROUNDS; round += 2) {
            for (size_t i = 0; i < rows; i++) {
                const uint64_t network = which[first + i], *key = keys + network * ROUNDS + round;
                high[i] = (high[i] + scramble(low[i] ^ key[0])) & ((1ULL << bits[network] / 2) - 1);
                low[i] = (low[i] + scramble(high[i] ^ key[1])) & ((1ULL << width[i]) - 1);
            }
        }
        for (size_t i = 0; i < rows; i++) values[first + i] = high[i] << width[i] | low[i];
    }
    return true;
}

INLINE unsigned bits_for(uint64_t size) { return size <= 64 ? 6 : 64 - (unsigned)__builtin_clzll(size - 1); }

/* A round is a look-up where the tables stay in the caches, and there are enough values to pay for making them. */
size_t scratch_for_permute(uint64_t size, size_t count) {
    unsigned width = (bits_for(size) + 1) / 2;
    return width <= MOST_TABLE_BITS && count >> width >= 4 ? ROUNDS * sizeof(uint16_t) << width : 0;
}

INLINE void encrypt(size_t count, uint64_t *values, const uint64_t *keys, unsigned bits, const uint16_t *tables) {
    unsigned width = (bits + 1) / 2;
    uint64_t high_mask = (1ULL << bits / 2) - 1, low_mask = (1ULL << width) - 1;
    uint32_t highs[WALK_TILE], lows[WALK_TILE];
    for (size_t i = 0; i < count; i++) {
        highs[i] = (uint32_t)(values[i] >> width);
        lows[i] = (uint32_t)(values[i] & low_mask);
    }
    for (size_t round = 0; round < ROUNDS; round += 2) {
        const uint16_t *first = tables ? tables + (round << width) : NULL;
        const uint16_t *second = tables ? first + low_mask + 1 : NULL;
#pragma GCC unroll 2
        for (size_t i = 0; i < count; i++) {
            uint64_t low = lows[i];
            uint64_t high = (highs[i] + (tables ? first[low] : scramble(low ^ keys[round]))) & high_mask;
            __asm__("" : "+r"(high)); /* No vectors: they would have to be taken apart for every look-up. */
            lows[i] = (uint32_t)((low + (tables ? second[high] : scramble(high ^ keys[round + 1]))) & low_mask);
            highs[i] = (uint32_t)high;
        }
    }
    for (size_t i = 0; i < count; i++) values[i] = (uint64_t)highs[i] << width | lows[i];
}

bool permute(size_t count, const uint64_t *keys, uint64_t size, uint16_t *tables, uint64_t *values) {
    unsigned bits = bits_for(size), width = (bits + 1) / 2;
    for (size_t at = 0; tables && at < (size_t)ROUNDS << width; at++) {
        tables[at] = (uint16_t)scramble((at & ((1ULL << width) - 1)) ^ keys[at >> width]);
    }
    for (size_t first = 0; first < count; first += WALK_TILE) {
        size_t left = count - first < WALK_TILE ? count - first : WALK_TILE;
        uint64_t walking[WALK_TILE];
        uint16_t rows[WALK_TILE];
        for (size_t i = 0; i < left; i++) {
            rows[i] = (uint16_t)i;
            if ((walking[i] = values[first + i]) >= size) return false;
        }
        while (left) { /* Those that land outside the range go round again. */
            if (tables) encrypt(left, walking, keys, bits, tables);
            else encrypt(left, walking, keys, bits, NULL);
            size_t outside = 0;
            for (size_t i = 0; i < left; i++) {
                uint64_t value = values[first + rows[i]] = walking[outside] = walking[i];
                rows[outside] = rows[i];
                outside += value >= size;
            }
            left = outside;
        }
    }
    return true;
}

bool count_up(size_t count, const uint64_t *places, const uint64_t *sizes, const uint64_t *firsts, uint64_t step,
              size_t width, Bytes out) {
    for (size_t run = 0; run < count; run++) {
        if ((places[run] >> 60 | sizes[run] >> 31) != 0) return false;
        uint8_t *place = inside(out, places[run] * width, sizes[run] * width);
        if (!place) return false;
        size_t size = sizes[run];
        if (width == 4) {
            uint32_t value = (uint32_t)firsts[run];
            for (size_t i = 0; i < size; i++, value += (uint32_t)step) memcpy(place + 4 * i, &value, 4);
        } else {
            uint64_t value = firsts[run];
            for (size_t i = 0; i < size; i++, value += step) memcpy(place + 8 * i, &value, 8);
        }
    }
    return true;
}
