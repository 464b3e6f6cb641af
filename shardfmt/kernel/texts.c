/* Numbering the distinct texts of a column, with a hash table that the caller keeps; and their order. */
#include "loops.h"

enum {
    TILE = 128, /* A large table misses the caches, so what several texts need is fetched side by side. */
    SMALL_TABLE = 2048,
    MOST_DIGITS = 30,
};

INLINE uint64_t home_of(uint64_t hashed, const TextTable *table) { return (hashed >> 32) * table->bucket_count >> 32; }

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
        uint64_t *bucket = table->buckets + ((home_of(hashed, table) + tries) & mask);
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

/* Those in the first bucket of each hash, which are usually the ones to compare with. */
INLINE void prefetch_texts(const TextTable *table, const uint64_t *hashes, size_t rows) {
    uint64_t numbers[TILE];
    for (size_t i = 0; i < rows; i++) {
        uint64_t bucket = table->buckets[home_of(hashes[i], table)], number = (uint32_t)bucket - 1ULL;
        numbers[i] = number & -(uint64_t)((number < table->count) & (bucket >> 32 == hashes[i] >> 32));
        __builtin_prefetch(table->offsets + numbers[i]);
    }
    for (size_t i = 0; i < rows; i++) {
        __builtin_prefetch((const void *)((uintptr_t)table->data.data + table->offsets[numbers[i]]));
    }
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
            __builtin_prefetch(table->buckets + home_of(hashes[i], table));
        }
        if (table->count > SMALL_TABLE) prefetch_texts(table, hashes, rows);
        for (size_t i = 0; i < rows; i++) {
            if (texts->present && !texts->present[first + i]) out[first + i] = UINT64_MAX;
            else if (!number_of(values[i], hashes[i], table, may_add, out + first + i)) return false;
        }
    }
    return true;
}

bool natural_keys(size_t count, const Column *texts, Bytes out, uint64_t *ends, uint64_t *prefixes, bool *has_keys) {
    size_t end = ends[0] = 0;
    for (size_t row = 0; row < count; row++) {
        uint64_t from = texts->offsets[row], size = texts->offsets[row + 1] - from;
        const uint8_t *in = inside(texts->data, from, size);
        uint8_t *key = in ? inside(out, end, 2 * size + 8) : NULL;
        if (!key) return false;
        /* Letters and digits come in no pattern, so this has no branch. `marker` is that of the latest number. */
        size_t length = 0, marker = 0, digits = 0, in_number = 0;
        uint8_t spare;
        for (size_t at = 0; at < size; at++) {
            uint8_t byte = in[at];
            size_t is_digit = (uint8_t)(byte - '0') < 10, begins = is_digit & ~in_number;
            marker ^= (marker ^ length) & -begins;
            length += begins;
            digits &= -(in_number & is_digit);
            size_t is_kept = !is_digit | (digits != 0) | (byte != '0');
            digits += is_digit & is_kept;
            key[length] = byte | ((uint8_t)(byte - 'A') < 26) << 5;
            length += is_kept;
            uint8_t *places[2] = {&spare, key + marker};
            *places[is_digit] = (uint8_t)(digits + 1);
            in_number = is_digit;
            *has_keys &= ((uint8_t)(byte - ' ') < 96) & (digits <= MOST_DIGITS);
        }
        memset(key + length, 0, 8);
        prefixes[row] = __builtin_bswap64(load64(key));
        ends[row + 1] = end += length;
    }
    return true;
}
