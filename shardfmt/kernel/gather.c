/* Finding the records of a batch, and copying and checking their heads and values. */
#include "loops.h"

enum {
    TILE_BYTES = 8192, /* Rows are taken in tiles that stay in the first-level cache while each column visits them. */
    MOST_TILE_ROWS = 16,
    LEAD_BYTES = 4096, /* How far the prefetches run ahead of the loads. */
    MOST_LEAD_ROWS = 16,
    MOST_BESIDE = 64,
};

INLINE void compare(Mismatch *first, size_t column, size_t row, uint64_t found, uint64_t expected) {
    if (found != expected && (!first->any || column < first->column)) {
        *first = (Mismatch){true, column, row, found, expected};
    }
}

bool locate(size_t count, const uint64_t *numbers, size_t shards, const uint64_t *bounds, const uint64_t *tables,
            const uint64_t *salts, const uint64_t *sizes, uint64_t *homes, uint64_t *offsets, uint64_t *ties) {
    for (size_t row = 0; row < count; row++) {
        uint64_t number = numbers[row];
        if (!shards || number >= bounds[shards]) return false;
        size_t home = 0;
        for (size_t left = shards; left > 1; left -= left / 2) { /* No branch here depends on the number. */
            home += -(size_t)(bounds[home + left / 2] <= number) & left / 2;
        }
        uint64_t position = number - bounds[home];
        homes[row] = home;
        offsets[row] = tables[home] + position * sizes[home];
        ties[row] = salts[home] + position;
    }
    return true;
}

INLINE void copy_rows(uint8_t *out, const uint8_t *const *heads, size_t rows, size_t offset, size_t size) {
    for (size_t i = 0; i < rows; i++) memcpy(out + i * size, heads[i] + offset, size);
}

/* With a constant size, each copy is a move or two instead of a call. */
static void copy_part(const Part *part, const uint8_t *const *heads, size_t first, size_t rows) {
    uint8_t *out = part->out + first * part->size;
    switch (part->size) {
    case 1: copy_rows(out, heads, rows, part->offset, 1); break;
    case 2: copy_rows(out, heads, rows, part->offset, 2); break;
    case 4: copy_rows(out, heads, rows, part->offset, 4); break;
    case 8: copy_rows(out, heads, rows, part->offset, 8); break;
    case 32: copy_rows(out, heads, rows, part->offset, 32); break;
    default: copy_rows(out, heads, rows, part->offset, part->size);
    }
}

INLINE size_t tile_rows(size_t size) { return smaller(1 + TILE_BYTES / (size + 8), MOST_TILE_ROWS); }

INLINE size_t whole_lines(size_t size) { return (size + 63) / 64 * 64; }

size_t scratch_for_heads(size_t size) { return tile_rows(size) * whole_lines(size) + 64; }

/* The part that is all of a long head but for a few bytes, as an array beside its label is; or NULL. */
static const Part *main_part(size_t size, size_t part_count, const Part *parts) {
    for (const Part *part = parts; size > LONGEST_SHORT && part < parts + part_count; part++) {
        if (size - part->size <= MOST_BESIDE) return part;
    }
    return NULL;
}

/* Hashes a head while copying it to where its main part belongs, which saves copying that part twice. What lies before
 * the part spills over the end of the row before, which is put back, and what lies behind it over the next row. */
INLINE uint64_t hash_in_place(const uint8_t *head, size_t size, const Part *bulk, size_t row, uint8_t *copy,
                              uintptr_t next) {
    uint8_t *place = bulk->out + row * bulk->size - bulk->offset, kept[MOST_BESIDE];
    size_t end = bulk->offset + bulk->size;
    copy_bytes(kept, place, bulk->offset);
    uint64_t found = hash_long(head, size, place, next);
    copy_bytes(copy, place, bulk->offset);
    copy_bytes(copy + end, place + end, size - end);
    copy_bytes(place, kept, bulk->offset);
    return found;
}

/* A mapped file can change between two reads of a byte. So a head that is checked is read once, into `scratch`, and
 * its parts are taken from the copy that was hashed. A head that is wanted whole goes straight to its place. */
bool gather_heads(size_t count, const Sources *sources, const uint64_t *offsets, const uint64_t *ties, size_t size,
                  size_t part_count, const Part *parts, uint8_t *scratch, Mismatch *mismatch) {
    size_t span = size + 8, tile = tile_rows(size);
    size_t lead = smaller(1 + LEAD_BYTES / span, MOST_LEAD_ROWS);
    bool is_whole = ties && part_count == 1 && parts[0].size == size;
    const Part *bulk = ties && !is_whole ? main_part(size, part_count, parts) : NULL;
    for (size_t p = 0; bulk && p < part_count; p++) { /* No other part may lie within it. */
        size_t start = parts[p].offset, end = start + parts[p].size;
        if (parts + p != bulk && end > bulk->offset && start < bulk->offset + bulk->size) bulk = NULL;
    }
    const uint8_t *heads[MOST_TILE_ROWS];
    uint64_t hashes[MOST_TILE_ROWS], checksums[MOST_TILE_ROWS];
    if (ties) scratch += -(uintptr_t)scratch % 64;
    for (size_t first = 0; first < count; first += tile) {
        size_t rows = smaller(tile, count - first);
        const Part *in_place = first && first + rows < count ? bulk : NULL; /* The ends have no row to spill over. */
        for (size_t i = 0, row = first; i < rows; i++, row++) {
            const uint8_t *head = heads[i] = in_source(sources, row, offsets[row], span);
            if (!head) return false;
            size_t later = smaller(row + lead, count - 1);
            uintptr_t next = (uintptr_t)in_source(sources, later, offsets[later], span);
            if (size <= LONGEST_SHORT) {
                prefetch(next, span);
            } else if (!ties) { /* Otherwise the hash prefetches as it goes. */
                for (size_t p = 0; p < part_count; p++) prefetch(next + parts[p].offset, smaller(parts[p].size, 1024));
            }
            if (!ties) continue;
            uint8_t *copy = is_whole ? parts[0].out + row * size : scratch + i * whole_lines(size);
            if (in_place) hashes[i] = hash_in_place(head, size, in_place, row, copy, next);
            else if (size > LONGEST_SHORT) hashes[i] = hash_long(head, size, copy, next);
            else copy_bytes(copy, head, size);
            checksums[i] = load64(head + size);
            heads[i] = copy;
        }
        for (size_t i = 0; ties && i < rows; i++) { /* Hashing a short copy at once would wait for its stores. */
            uint64_t found = size > LONGEST_SHORT ? hashes[i] : hash(heads[i], size, 0);
            compare(mismatch, 0, first + i, found + ties[first + i], checksums[i]);
        }
        for (size_t p = 0; p < part_count && !is_whole; p++) {
            if (parts + p != in_place) copy_part(parts + p, heads, first, rows);
        }
    }
    return true;
}

/* Whether a slot's axes account for its length, and are small enough for any array to have them. */
INLINE bool fits_shape(const uint64_t *slot, size_t stride, uint64_t unit) {
    uint64_t extent = unit;
    bool empty = false;
    for (size_t word = AXES; word < stride; word++) {
        empty |= !slot[word];
        if (slot[word] && __builtin_mul_overflow(extent, slot[word], &extent)) return false;
    }
    return extent >> 48 == 0 && slot[LENGTH] == (empty ? 0 : extent);
}

bool measure(size_t count, const uint64_t *homes, size_t shards, const uint64_t *ends, uint64_t start, uint64_t unit,
             const Column *column, size_t *outside, bool *plain) {
    uint64_t total = column->offsets[0] = 0;
    bool all_plain = true;
    size_t row = 0;
    for (; row < count; row++) {
        const uint64_t *slot = column->slots + row * column->stride;
        uint64_t home = homes[row], offset = slot[OFFSET], length = slot[LENGTH];
        if (home >= shards) return false;
        if (offset < start || offset > ends[home] || length > ends[home] - offset) break;
        if (length > INT64_MAX - total) return false;
        all_plain &= length == slot[RAW_LENGTH] && (!unit || fits_shape(slot, column->stride, unit));
        column->offsets[row + 1] = total += length;
    }
    *outside = row;
    *plain = all_plain;
    return true;
}

bool gather_values(size_t count, const Sources *sources, bool verify, size_t column_count, const Column *columns,
                   Mismatch *mismatch) {
    /* A record's values are neighbours in the heap. With many columns, look a whole tile ahead. */
    size_t lead = column_count > 4 ? MOST_TILE_ROWS : 4;
    for (size_t first = 0; first < count; first += MOST_TILE_ROWS) {
        for (size_t c = 0; c < column_count; c++) {
            const Column column = columns[c];
            size_t end = smaller(first + MOST_TILE_ROWS, count);
            Bytes copies[MOST_TILE_ROWS];
            uint64_t hashes[MOST_TILE_ROWS], checksums[MOST_TILE_ROWS];
            for (size_t row = first; row < end; row++) {
                const uint64_t *slot = column.slots + row * column.stride;
                uint64_t length = slot[LENGTH];
                const uint8_t *in = in_source(sources, row, slot[OFFSET], length);
                uint8_t *out = inside(column.data, column.offsets[row], length);
                if (!in || !out || (verify && column.offsets[row] + length > column.offsets[row + 1])) return false;
                checksums[row - first] = slot[CHECKSUM];
                if (verify && column.checksum_follows && column.checksum_follows[row]) {
                    if (!in_source(sources, row, slot[OFFSET] + length, 8)) return false;
                    checksums[row - first] = load64(in + length) - slot[CHECKSUM];
                }
                if (row + lead < count) {
                    const uint64_t *later = slot + lead * column.stride;
                    size_t ahead = smaller(later[LENGTH], 1024) + (column.checksum_follows ? 8 : 0);
                    prefetch((uintptr_t)in_source(sources, row + lead, later[OFFSET], 0), ahead);
                }
                copies[row - first] = (Bytes){out, length};
                if (verify && length > LONGEST_SHORT) {
                    hashes[row - first] = hash_long(in, length, out, (uintptr_t)in + (length > 1024 ? 1024 : 0));
                } else {
                    copy_bytes(out, in, length);
                }
            }
            for (size_t row = first; verify && row < end; row++) { /* As for heads, short copies are hashed later. */
                Bytes copy = copies[row - first];
                uint64_t found = copy.size > LONGEST_SHORT ? hashes[row - first] : hash(copy.data, copy.size, 0);
                compare(mismatch, c, row, found, checksums[row - first]);
            }
        }
    }
    return true;
}
