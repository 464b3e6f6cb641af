/* Laying out bytes that are in memory: heaps, heads and checksums for the writer, and padded rows for a loader. */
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

enum { CODED_ROWS = 128 }; /* Their heads stay in the first cache while each column is added. */

#define WIDEN(type)                                                  \
    for (size_t row = 0; row < rows; row++) {                        \
        type integer;                                                \
        memcpy(&integer, in + row * sizeof integer, sizeof integer); \
        out[row] = (uint64_t)integer;                                \
    }                                                                \
    break

INLINE void widen(const CodeColumn *column, size_t first, size_t rows, uint64_t *restrict out) {
    const uint8_t *in = column->integers + first * column->width;
    switch (column->is_signed ? -(int)column->width : (int)column->width) {
        case -1: WIDEN(int8_t);
        case -2: WIDEN(int16_t);
        case -4: WIDEN(int32_t);
        case 1: WIDEN(uint8_t);
        case 2: WIDEN(uint16_t);
        case 4: WIDEN(uint32_t);
        default: WIDEN(uint64_t);
    }
}

INLINE void zero_missing(const uint8_t *present, size_t first, size_t rows, uint64_t *restrict codes) {
    for (size_t row = 0; present && row < rows; row++) codes[row] &= -(uint64_t)(present[first + row] != 0);
}

INLINE bool copy_texts(CodeColumn *column, const uint64_t *lengths, size_t rows, size_t row_size, uint8_t *heads) {
    Bytes texts = column->texts;
    const size_t offset = column->offset, longest = column->size;
    for (size_t row = 0; row < rows; row++) {
        size_t length = lengths[row];
        if (length > longest || length > texts.size) return false;
        copy_bytes(heads + row * row_size + offset, texts.data, length);
        texts = (Bytes){texts.data + length, texts.size - length};
    }
    column->texts = texts;
    return true;
}

bool build_heads(size_t count, size_t column_count, CodeColumn *columns, size_t row_size, uint8_t *out) {
    for (size_t first = 0; first < count; first += CODED_ROWS) {
        size_t rows = smaller(count - first, CODED_ROWS);
        uint8_t *heads = out + first * row_size;
        memset(heads, 0, rows * row_size);
        for (size_t c = 0; c < column_count; c++) {
            const CodeColumn column = columns[c];
            uint64_t codes[CODED_ROWS], mask = (1ULL << column.bits) - 1;
            prefetch((uintptr_t)column.integers + (first + rows) * column.width, CODED_ROWS * column.width);
            widen(&column, first, rows, codes);
            if (column.texts.data && !copy_texts(columns + c, codes, rows, row_size, heads)) return false;
            if (!column.bits) continue;
            if (column.lookup) {
                zero_missing(column.present, first, rows, codes);
                for (size_t row = 0; row < rows; row++) {
                    if (codes[row] >= column.lookup_count) return false;
                    codes[row] = column.lookup[codes[row]];
                }
            } else {
                for (size_t row = 0; row < rows; row++) codes[row] -= column.base;
                for (size_t row = 0; column.step > 1 && row < rows; row++) codes[row] /= column.step;
            }
            zero_missing(column.present, first, rows, codes);
            uint8_t *place = heads + column.bit / 8;
            for (size_t row = 0; row < rows; row++, place += row_size) {
                uint64_t word = load64(place) | (codes[row] & mask) << column.bit % 8;
                memcpy(place, &word, sizeof word);
            }
        }
    }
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
