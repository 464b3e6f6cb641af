/* Laying out bytes that are already in memory: a heap and checksums for the writer, and padded rows for a loader. */
#include "loops.h"

bool hash_ranges(size_t count, Bytes source, const uint64_t *offsets, const uint64_t *sizes, uint64_t *out) {
    for (size_t row = 0; row < count; row++) {
        uint64_t size = sizes[row];
        const uint8_t *in = inside(source, offsets[row], size);
        if (!in) return false;
        out[row] = hash(in, size, (uintptr_t)in + 1024);
    }
    return true;
}

bool build_heap(size_t count, size_t column_count, const Column *columns, uint64_t start, Bytes out, size_t *used) {
    size_t end = 0;
    for (size_t row = 0; row < count; row++) {
        for (const Column *column = columns; column < columns + column_count; column++) {
            uint64_t from = column->offsets[row], length = column->offsets[row + 1] - from;
            const uint8_t *in = inside(column->data, from, length);
            if (!in) return false;
            if (column->present && !column->present[row]) continue;
            size_t gap = -(start + end) & (column->alignment - 1);
            uint8_t *place = inside(out, end + gap, length);
            if (!place) return false;
            if (gap) memset(place - gap, 0, gap);
            uint64_t *slot = column->slots + row * column->stride;
            slot[OFFSET] = start + end + gap;
            slot[LENGTH] = slot[RAW_LENGTH] = length;
            slot[CHECKSUM] = copy_and_hash(place, in, length, (uintptr_t)in + 1024);
            end += gap + length;
        }
    }
    *used = end;
    return true;
}

bool pad(size_t count, Bytes data, const uint64_t *offsets, Bytes filler, size_t row_size, uint8_t *out) {
    uint8_t pattern[4096];
    for (size_t at = 0; at < sizeof pattern; at++) pattern[at] = filler.data[at & (filler.size - 1)];
    bool one_byte = !memcmp(pattern, pattern + 1, filler.size);
    for (size_t row = 0; row < count; row++, out += row_size) {
        uint64_t from = offsets[row], length = offsets[row + 1] - from;
        const uint8_t *in = inside(data, from, length);
        if (!in || length > row_size || length & (filler.size - 1)) return false;
        memcpy(out, in, length);
        if (one_byte) {
            memset(out + length, pattern[0], row_size - length);
            continue;
        }
        for (size_t at = length; at < row_size; at += sizeof pattern) {
            memcpy(out + at, pattern, row_size - at < sizeof pattern ? row_size - at : sizeof pattern);
        }
    }
    return true;
}
