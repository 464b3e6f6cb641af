/* The first numbers of Python's `random.Random(seed)`, which a seed's crops are drawn from.
 *
 * Seeding a Mersenne Twister is one long chain of multiplications, so many seeds go side by side in vectors.
 */
#include "pixels.h"

enum { WORDS = 624, SHIFT = 397, LANES = 16 };

INLINE uint32_t output_at(uint32_t (*state)[LANES], size_t place, size_t lane) {
    uint32_t joined = (state[place][lane] & 0x80000000) | (state[place + 1][lane] & 0x7FFFFFFF);
    uint32_t y = state[place + SHIFT][lane] ^ joined >> 1 ^ (joined & 1 ? 0x9908B0DF : 0);
    y ^= y >> 11;
    y ^= y << 7 & 0x9D2C5680;
    y ^= y << 15 & 0xEFC60000;
    return y ^ y >> 18;
}

INLINE void twister_loops(size_t count, const uint64_t *seeds, size_t draws, double *out) {
    uint32_t start[WORDS] = {19650218}, state[WORDS][LANES];
    for (uint32_t i = 1; i < WORDS; i++) start[i] = 1812433253 * (start[i - 1] ^ start[i - 1] >> 30) + i;
    for (size_t first = 0; first < count; first += LANES) {
        uint32_t keys[2][LANES], last[LANES]; /* What is added at even and odd steps. A seed of one word repeats. */
        for (size_t lane = 0; lane < LANES; lane++) {
            uint64_t seed = first + lane < count ? seeds[first + lane] : 0;
            keys[0][lane] = (uint32_t)seed;
            keys[1][lane] = seed >> 32 ? (uint32_t)(seed >> 32) + 1 : (uint32_t)seed;
            last[lane] = start[0];
        }
        /* Each pass runs to the end of the state, and then does word 1 from the last word. */
        for (size_t i = 1; i <= WORDS; i++) {
            uint32_t *row = state[i < WORDS ? i : 1];
            for (size_t lane = 0; lane < LANES; lane++) {
                uint32_t before = i < WORDS ? start[i] : row[lane];
                row[lane] = last[lane] = (before ^ (last[lane] ^ last[lane] >> 30) * 1664525) + keys[(i - 1) % 2][lane];
            }
        }
        for (size_t i = 2; i <= WORDS; i++) {
            uint32_t place = i < WORDS ? (uint32_t)i : 1, *row = state[place];
            for (size_t lane = 0; lane < LANES; lane++) {
                row[lane] = last[lane] = (row[lane] ^ (last[lane] ^ last[lane] >> 30) * 1566083941) - place;
            }
        }
        for (size_t lane = 0; lane < LANES; lane++) state[0][lane] = 0x80000000;
        for (size_t lane = 0; lane < LANES && first + lane < count; lane++) {
            for (size_t draw = 0; draw < draws; draw++) {
                double high = output_at(state, 2 * draw, lane) >> 5, low = output_at(state, 2 * draw + 1, lane) >> 6;
                out[(first + lane) * draws + draw] = (high * 0x1p26 + low) * 0x1p-53;
            }
        }
    }
}

VECTORIZED(twister, (size_t count, const uint64_t *seeds, size_t draws, double *out), (count, seeds, draws, out))
