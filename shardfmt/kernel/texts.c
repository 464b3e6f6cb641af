/* Numbering the distinct texts of a column, with a hash table that the caller keeps. */
#include "loops.h"

enum { TILE = 32 }; /* A large table misses the caches, so the buckets of several texts are fetched side by side. */

INLINE bool same_bytes(const uint8_t *a, const uint8_t *b, size_t size) {
    if (size > 16) return !memcmp(a, b, size);
    if (size >= 8) return load64(a) == load64(b) && load64(a + size - 8) == load64(b + size - 8);
    if (size >= 4) return load32(a) == load32(b) && load32(a + size - 4) == load32(b + size - 4);
    return !size || (a[0] == b[0] && a[size / 2] == b[size / 2] && a[size - 1] == b[size - 1]);
}

/* Stores the text's number in `out`, or -1 if it is new and may not be added. */
INLINE bool number_of(Bytes text, uint64_t hashed, TextTable *table, bool may_add, uint64_t *out) {
    uint64_t tag = hashed >> 32 << 32, mask = table->bucket_count - 1;
    for (uint64_t tries = 0; tries <= mask; tries++) {
        uint64_t *bucket = table->buckets + ((hashed + tries) & mask);
        if (!*bucket) {
            *out = may_add ? table->count : UINT64_MAX;
            if (!may_add) return true;
            uint64_t end = table->offsets[table->count];
            uint8_t *place = inside(table->data, end, text.size);
            if (!place || table->count == table->capacity) return false;
            copy_bytes(place, text.data, text.size);
            table->offsets[++table->count] = end + text.size;
            *bucket = tag | table->count;
            return true;
        }
        if (*bucket >> 32 << 32 != tag) continue;
        uint64_t number = (uint32_t)*bucket - 1ULL;
        if (number >= table->count) return false;
        uint64_t start = table->offsets[number], size = table->offsets[number + 1] - start;
        const uint8_t *known = inside(table->data, start, size);
        if (!known) return false;
        if (size == text.size && same_bytes(known, text.data, size)) {
            *out = number;
            return true;
        }
    }
    return false;
}

bool number_texts(size_t count, const Column *texts, TextTable *table, bool may_add, uint64_t *out) {
    for (size_t first = 0; first < count; first += TILE) {
        size_t rows = count - first < TILE ? count - first : TILE;
        Bytes values[TILE];
        uint64_t hashes[TILE];
        for (size_t i = 0; i < rows; i++) {
            uint64_t from = texts->offsets[first + i], size = texts->offsets[first + i + 1] - from;
            values[i] = (Bytes){inside(texts->data, from, size), size};
            if (!values[i].data) return false;
            hashes[i] = hash(values[i].data, size, 0);
            __builtin_prefetch(table->buckets + (hashes[i] & (table->bucket_count - 1)));
        }
        for (size_t i = 0; i < rows; i++) {
            if (texts->present && !texts->present[first + i]) out[first + i] = UINT64_MAX;
            else if (!number_of(values[i], hashes[i], table, may_add, out + first + i)) return false;
        }
    }
    return true;
}
