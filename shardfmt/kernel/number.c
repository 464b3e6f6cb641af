/* Loops that make numbers: the rounds of the shuffle, and the ids of tokens. */
#include "loops.h"

enum { ROUNDS = 12, TILE = 32 }; /* A round waits for the one before, so several positions go through side by side. */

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
