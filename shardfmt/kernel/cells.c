/* Cutting the lines of a table into columns, and reading those that hold integers. */
#include "loops.h"

#ifdef __x86_64__
#include <emmintrin.h>
#endif

enum {
    QUOTE = '"',
    TILE_ROWS = 32,
    TILE_OFFSETS = TILE_ROWS * sizeof(uint32_t), /* The bytes of one column's offsets in a tile. */
    MOST_PREFETCHED = 512,                       /* The processor itself follows a longer run. */
    MOST_DIGITS = 18,
};

/* A bit for each of 16 bytes that equals `a` or `b`. */
INLINE unsigned matches(const uint8_t *in, uint8_t a, uint8_t b) {
#ifdef __x86_64__
    __m128i bytes = _mm_loadu_si128((const void *)in);
    __m128i either = _mm_cmpeq_epi8(bytes, _mm_set1_epi8((char)a)) | _mm_cmpeq_epi8(bytes, _mm_set1_epi8((char)b));
    return (unsigned)_mm_movemask_epi8(either);
#else
    unsigned bits = 0;
    for (unsigned i = 0; i < 16; i++) bits |= (unsigned)(in[i] == a || in[i] == b) << i;
    return bits;
#endif
}

/* Fills `starts` with where each cell starts, and where one more would. Says whether there are exactly `count`. */
static bool find_cells(Bytes text, uint8_t delimiter, size_t count, uint32_t *starts) {
    size_t found = 0, at = 0;
    starts[0] = 0;
    for (; at + 64 <= text.size && found + 64 <= count; at += 64) {
        uint64_t bits = 0;
        for (size_t i = 0; i < 64; i += 16) bits |= (uint64_t)matches(text.data + at + i, delimiter, '\n') << i;
        for (; bits; bits &= bits - 1) starts[++found] = (uint32_t)(at + 1) + (uint32_t)__builtin_ctzll(bits);
    }
    for (; at < text.size; at++) {
        if (text.data[at] != delimiter && text.data[at] != '\n') continue;
        if (found == count) return false;
        starts[++found] = (uint32_t)at + 1;
    }
    return found == count && starts[count] == text.size;
}

size_t scratch_for_cells(size_t rows, size_t width) { return sizeof(uint32_t) * (rows * width + 1 + 3 * width); }

bool split_cells(const Lines *lines, uint32_t *starts, uint8_t *out, uint64_t *places, uint32_t *offsets,
                 size_t *quoted) {
    const size_t rows = lines->rows, width = lines->width;
    const uint8_t *text = lines->text.data, *odd_edges = lines->odd_edges;
    const size_t size = lines->text.size;
    const bool has_quotes = lines->has_quotes;
    if (!find_cells(lines->text, lines->delimiter, rows * width, starts)) return false;
    uint32_t *restrict sizes = starts + rows * width + 1, *restrict ends = sizes + width, *firsts = ends + width;
    memset(sizes, 0, width * sizeof *sizes);
    for (const uint32_t *row = starts; row < starts + rows * width; row += width) {
        if (text[row[width] - 1] != '\n') return false;
        for (size_t column = 0; column < width; column++) sizes[column] += row[column + 1] - row[column];
    }
    for (size_t column = 0, start = 0; column < width; start += sizes[column++] + CELL_SLACK) {
        places[column] = firsts[column] = (uint32_t)start;
        offsets[column * (rows + 1)] = ends[column] = 0;
    }
    uint8_t is_odd = 0;
    size_t unquoted = 0;
    const size_t text_share = rows ? smaller(size * TILE_ROWS / (rows * width), MOST_PREFETCHED) : 0;
    for (size_t first = 0; first < rows && !is_odd; first += TILE_ROWS) {
        size_t last = first + TILE_ROWS < rows ? first + TILE_ROWS : rows;
        for (size_t column = 0; column < width; column++) {
            /* A tile is not read in order, so each column fetches its share of the next one. */
            prefetch((uintptr_t)text + starts[last * width] + column * text_share, text_share);
            prefetch((uintptr_t)(starts + last * width) + column * TILE_OFFSETS, TILE_OFFSETS);
            uint8_t *cells = out + firsts[column];
            uint32_t end = ends[column], *bounds = offsets + column * (rows + 1) + 1;
            for (size_t row = first; row < last; row++) {
                const uint32_t *cell = starts + row * width + column;
                size_t start = cell[0], length = cell[1] - start - 1;
                if (has_quotes && length > 1 && text[start] == QUOTE && text[start + length - 1] == QUOTE) {
                    start++, length -= 2, unquoted++;
                } else if (length) {
                    is_odd |= odd_edges[text[start]] | odd_edges[text[start + length - 1]];
                }
                if (length <= CELL_SLACK && start + CELL_SLACK <= size) memcpy(cells + end, text + start, CELL_SLACK);
                else memcpy(cells + end, text + start, length);
                bounds[row] = end += (uint32_t)length;
            }
            /* Two arrays grow for each column, which is more than the processor can follow by itself. */
            prefetch((uintptr_t)cells + end, smaller(end - ends[column], MOST_PREFETCHED));
            prefetch((uintptr_t)(bounds + last), TILE_OFFSETS);
            ends[column] = end;
        }
    }
    *quoted = unquoted;
    return !is_odd;
}

size_t count_byte(Bytes text, uint8_t byte) {
    size_t total = 0;
    for (size_t first = 0; first < text.size; first += 240) { /* A sum of one byte lets the loop use vectors. */
        size_t size = smaller(text.size - first, 240);
        uint8_t found = 0;
        for (size_t at = 0; at < size; at++) found += text.data[first + at] == byte;
        total += found;
    }
    return total;
}

/* The first `digits` of 8 bytes, all at once: lengths come in no pattern, so a loop over them would be mispredicted. */
INLINE uint64_t short_integer(const uint8_t *in, size_t digits, bool *are_plain) {
    uint64_t word = (load64(in) ^ 0x3030303030303030) << 8 * (8 - digits);
    *are_plain &= !(((word + 0x7676767676767676) | word) & 0x8080808080808080);
    word = (word * 10 + (word >> 8)) & 0x00FF00FF00FF00FF;
    word = (word * 100 + (word >> 16)) & 0x0000FFFF0000FFFF;
    return (word * 10000 + (word >> 32)) & 0xFFFFFFFF;
}

bool parse_integers(size_t count, Bytes text, const uint32_t *offsets, uint64_t *out, bool *are_plain) {
    bool is_plain = true;
    for (size_t row = 0; row < count && is_plain; row++) {
        size_t start = offsets[row], end = offsets[row + 1];
        if (start > end || end > text.size) return false;
        uint64_t is_negative = start < end && text.data[start] == '-', integer = 0;
        start += is_negative;
        size_t digits = end - start;
        if (!digits || digits > MOST_DIGITS) {
            is_plain = false;
            break;
        }
        is_plain &= (text.data[start] != '0') | (digits + is_negative == 1);
        if (digits <= 8 && start + 8 <= text.size) {
            integer = short_integer(text.data + start, digits, &is_plain);
        } else {
            for (size_t at = start; at < end; at++) {
                uint8_t digit = text.data[at] ^ '0';
                is_plain &= digit < 10;
                integer = 10 * integer + digit;
            }
        }
        out[row] = (integer ^ -is_negative) + is_negative;
    }
    *are_plain = is_plain;
    return true;
}
