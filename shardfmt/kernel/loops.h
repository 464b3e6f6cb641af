/* The kernel's loops, which use no Python API. twin.py has the contract of each, under the same name.
 *
 * module.c checks that each array has as many entries as a loop's `count` says. The entries come from files, so a loop
 * checks each against its buffer as it uses it, and returns false at the first that lies outside.
 */
#ifndef SHARDFMT_LOOPS_H
#define SHARDFMT_LOOPS_H

#include "hash.h"

enum { OFFSET, LENGTH, CHECKSUM, RAW_LENGTH, AXES }; /* The words of a slot. */

typedef struct {
    uint8_t *data;
    size_t size;
} Bytes;

/* Numbered buffers, and for each row the number of the one that it lies in. */
typedef struct {
    const Bytes *buffers;
    size_t count;
    const uint64_t *homes;
} Sources;

/* A range of every head, and the array that it is copied to. */
typedef struct {
    size_t offset, size;
    uint8_t *out;
} Part;

/* Values that lie end to end in `data`, and a slot for each, `stride` words apart. */
typedef struct {
    Bytes data;
    uint64_t *offsets, *slots;
    size_t stride;
    const uint8_t *present; /* Only for writing. NULL if every value is. */
    size_t alignment;       /* Only for writing. */
    const uint8_t *checksum_follows; /* Only for reading. NULL if every checksum is in its slot. */
} Column;

/* The first checksum that differs, by column and then by row. */
typedef struct {
    bool any;
    size_t column, row;
    uint64_t found, expected;
} Mismatch;

/* The start of a range, or NULL if it does not lie inside the buffer. */
INLINE uint8_t *inside(Bytes buffer, uint64_t offset, uint64_t size) {
    return buffer.data && offset <= buffer.size && size <= buffer.size - offset ? buffer.data + offset : NULL;
}

INLINE uint8_t *in_source(const Sources *sources, size_t row, uint64_t offset, uint64_t size) {
    uint64_t home = sources->homes[row];
    return home < sources->count ? inside(sources->buffers[home], offset, size) : NULL;
}

INLINE size_t smaller(size_t a, size_t b) { return a < b ? a : b; }

/* The range may lie outside every buffer. */
INLINE void prefetch(uintptr_t address, size_t size) {
    for (size_t at = 0; at < size + address % 64; at += 64) __builtin_prefetch((const void *)(address + at));
}

/* number.c */
bool feistel(size_t count, const uint64_t *which, size_t networks, const uint64_t *keys, const uint64_t *bits,
             uint64_t *values);
size_t scratch_for_permute(uint64_t size, size_t count);
bool permute(size_t count, const uint64_t *keys, uint64_t size, uint16_t *scratch, uint64_t *values);
bool count_up(size_t count, const uint64_t *places, const uint64_t *sizes, const uint64_t *firsts, uint64_t step,
              size_t width, Bytes out);

/* gather.c */
bool locate(size_t count, const uint64_t *numbers, size_t shards, const uint64_t *bounds, const uint64_t *tables,
            const uint64_t *salts, const uint64_t *sizes, uint64_t *homes, uint64_t *offsets, uint64_t *ties);
size_t scratch_for_heads(size_t size); /* The bytes that `gather_heads` needs as `scratch`, if it is given `ties`. */
bool gather_heads(size_t count, const Sources *sources, const uint64_t *offsets, const uint64_t *ties, size_t size,
                  size_t part_count, const Part *parts, uint8_t *scratch, Mismatch *mismatch);
bool measure(size_t count, const uint64_t *homes, size_t shards, const uint64_t *ends, uint64_t start, uint64_t unit,
             const Column *column, size_t *outside, bool *plain);
bool gather_values(size_t count, const Sources *sources, bool verify, size_t column_count, const Column *columns,
                   Mismatch *mismatch);

/* fields.c */
enum { PLAIN, INLINE_TEXT, TABLE_TEXT }; /* The kinds of form. */
enum { AS_IS, AS_NARROWER, AS_FLOAT, AS_OTHER_FLOAT, AS_BYTES, AS_SLOT, IS_PRESENT, CHECKSUM_FOLLOWS };
typedef struct {
    uint64_t bit, mask, step, base;
} Code;
typedef struct {
    uint64_t kind, size, null_byte, null_mask, sign, divisor, nan, salt;
    Code value, length;
} Form;
typedef struct {
    uint64_t head_size;
    Form forms[];
} ShardForms;
typedef struct {
    uint64_t field, how, filler;
} Cell;
typedef struct {
    const Cell *cells;
    size_t cell_count, size;
    uint8_t *out;
} Output;
typedef struct {
    Sources sources, forms; /* Each buffer of `forms` is a ShardForms that has passed `fits_head`. */
    const uint64_t *offsets, *places, *ties, *tables;
    size_t longest_head;
} Records;
bool suits_size(const Output *output);
bool fits_head(const ShardForms *shard, size_t form_count, const Output *output);
size_t scratch_for_fields(size_t longest_head, size_t shards);
bool gather_fields(size_t count, const Records *records, size_t output_count, const Output *outputs, void *scratch,
                   Mismatch *mismatch, bool *changed);

/* texts.c */
typedef struct {
    uint64_t *buckets, *offsets;
    size_t bucket_count, count, capacity;
    Bytes data;
} TextTable;
bool number_texts(size_t count, const Column *texts, TextTable *table, bool may_add, uint64_t *out);
bool natural_keys(size_t count, const Column *texts, Bytes out, uint64_t *ends, uint64_t *prefixes, bool *has_keys);

/* cells.c. `split_cells` returns false if the lines are not simple. module.c has checked the size of each array. */
enum { CELL_SLACK = 16 }; /* The bytes behind each column, so that a short cell is copied with one move. */
typedef struct {
    Bytes text;
    size_t rows, width;
    uint8_t delimiter;
    bool has_quotes;
    const uint8_t *odd_edges;
} Lines;
size_t scratch_for_cells(size_t rows, size_t width);
bool split_cells(const Lines *lines, uint32_t *scratch, uint8_t *out, uint64_t *places, uint32_t *offsets,
                 size_t *quoted);
size_t count_byte(Bytes text, uint8_t byte);
bool parse_integers(size_t count, Bytes text, const uint32_t *offsets, uint64_t *out, bool *are_plain);

/* build.c */
typedef struct {
    const uint8_t *integers, *present;
    size_t width, bit, bits, lookup_count;
    bool is_signed;
    const uint64_t *lookup; /* NULL if the codes come from `base` and `step`. */
    uint64_t base, step;
    Bytes texts; /* Those that are still to be copied. Its `data` is NULL if the integers are not lengths. */
    size_t offset, size;
} CodeColumn;
bool build_heads(size_t count, size_t column_count, CodeColumn *columns, size_t row_size, uint8_t *out);
bool hash_ranges(size_t count, Bytes source, const uint64_t *offsets, const uint64_t *sizes, uint64_t *out);
bool build_heap(size_t count, size_t column_count, const Column *columns, uint64_t start, Bytes out, size_t *used);
bool pad(size_t count, Bytes data, const uint64_t *offsets, Bytes filler, size_t row_size, uint8_t *out);

/* pages.c */
void advise(size_t count, const Sources *sources, const uint64_t *offsets, const uint64_t *sizes);
void advise_file(size_t count, int descriptor, const uint64_t *offsets, const uint64_t *sizes);
bool read_ranges(size_t count, int descriptor, const uint64_t *offsets, const uint64_t *sizes, Bytes out, int *error);

#endif
