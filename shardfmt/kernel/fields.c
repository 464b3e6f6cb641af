/* Fields of records whose layout differs from shard to shard, as columns and as matrices. */
#include <math.h>

#include "loops.h"

enum {
    BLOCK_ROWS = 2048, /* So many rows are grouped by shard at a time. Their part of the output stays in the cache. */
    TILE_BYTES = 16384, /* A group is taken in tiles that stay in the first-level cache while each cell visits them. */
    MOST_TILE_ROWS = 64,
    SLOT_SIZE = 32,
    RUN_BYTES = 256, /* Of each row of a matrix that are made at a time. */
};

/* Some rows of one shard, so that a field has the same form in them all. */
typedef struct {
    size_t count;
    const ShardForms *shard;
    const size_t *rows;
    uint8_t *heads; /* Copies, `room` bytes apart. */
    size_t room;
    size_t left; /* The rows of the block from the tile's first on. */
    size_t prefetched, per_cell; /* Counts of rows. */
} Tile;

/* A column of a tile's numbers. No address in the loop over it comes from memory, so no load waits for a store. */
typedef struct {
    uint8_t *first;
    size_t stride;
} Strided;

INLINE size_t whole_lines(size_t size) { return (size + 63) / 64 * 64; }

INLINE size_t tile_rows(size_t longest) {
    size_t rows = 1 + TILE_BYTES / (longest + 8);
    return rows < MOST_TILE_ROWS ? rows : MOST_TILE_ROWS;
}

/* The order of a block's rows, a count for each shard, and the copies of a tile's heads. */
size_t scratch_for_fields(size_t longest, size_t shards) {
    return sizeof(size_t) * (BLOCK_ROWS + shards) + tile_rows(longest) * whole_lines(longest + 8) + 64;
}

INLINE bool in_head(uint64_t head_size, uint64_t bit, uint64_t size) {
    return size <= head_size && bit / 8 <= head_size - size;
}

/* A code is loaded as a word, which may reach into the checksum that follows the head. */
bool fits_head(const ShardForms *shard, size_t form_count, const Output *output) {
    for (const Cell *cell = output->cells; cell < output->cells + output->cell_count; cell++) {
        if (cell->field >= form_count || cell->how > CHECKSUM_FOLLOWS) return false;
        const Form *form = shard->forms + cell->field;
        uint64_t size = cell->how == AS_BYTES ? output->size : 0;
        if (cell->how == AS_SLOT) size = form->kind == PLAIN ? SLOT_SIZE : form->kind == INLINE_TEXT ? form->size : 0;
        bool fits = in_head(shard->head_size, form->value.bit, size) && in_head(shard->head_size, form->length.bit, 0);
        if (!fits || form->null_byte >= shard->head_size) return false;
    }
    return true;
}

bool suits_size(const Output *output) {
    size_t size = output->size;
    bool is_word = size == 1 || size == 2 || size == 4 || size == 8;
    for (const Cell *cell = output->cells; cell < output->cells + output->cell_count; cell++) {
        switch (cell->how) {
        case AS_IS: case AS_NARROWER: if (!is_word) return false; break;
        case AS_FLOAT: case AS_OTHER_FLOAT: if (size != 4 && size != 8) return false; break;
        case AS_BYTES: break;
        case AS_SLOT: if (size != SLOT_SIZE) return false; break;
        default: if (size != 1) return false;
        }
    }
    return true;
}

INLINE uint64_t code_in(const uint8_t *head, const Code *code) {
    return load64(head + code->bit / 8) >> code->bit % 8 & code->mask;
}

INLINE uint64_t number_in(const uint8_t *head, const Code *code) {
    return code_in(head, code) * code->step + code->base;
}

INLINE bool is_missing(const uint8_t *head, const Form *form) { return head[form->null_byte] & form->null_mask; }

INLINE uint64_t bits_of_double(double value) {
    uint64_t word;
    memcpy(&word, &value, 8);
    return word;
}

INLINE uint64_t bits_of_float(float value) {
    uint32_t word;
    memcpy(&word, &value, 4);
    return word;
}

/* The bytes of an element. An integer fills the word. */
INLINE uint64_t element_in(const uint8_t *head, const Form *form) {
    uint64_t code = code_in(head, &form->value);
    uint64_t number = (code ^ form->sign) * form->value.step + form->value.base;
    if (!form->divisor) return number;
    double value = (double)(int64_t)number;
    if (form->divisor != 1) value /= (double)(int64_t)form->divisor;
    if (form->size == 4) return code == form->nan ? 0x7FC00000 : bits_of_float((float)value);
    return code == form->nan ? 0x7FF8000000000000 : bits_of_double(value);
}

/* Sets `changed` if the element does not survive. Rounding a float to a narrower one is no change. */
INLINE uint64_t converted(uint64_t word, uint64_t how, size_t size, bool *changed) {
    int64_t integer = (int64_t)word;
    if (how == AS_NARROWER && size < 8) {
        *changed |= (word + (1ULL << (8 * size - 1))) >> (8 * size) != 0;
    } else if (how == AS_FLOAT && __builtin_expect(word + (1 << 24) <= 1 << 25, true)) { /* Any float holds it. */
        return size == 4 ? bits_of_float((float)integer) : bits_of_double((double)integer);
    } else if (how == AS_FLOAT) {
        double value = size == 4 ? (double)(float)integer : (double)integer;
        *changed |= value >= 0x1p63 || (int64_t)value != integer;
        return size == 4 ? bits_of_float((float)value) : bits_of_double(value);
    } else if (how == AS_OTHER_FLOAT && size == 4) {
        double wide;
        memcpy(&wide, &word, 8);
        *changed |= isinf((float)wide) && !isinf(wide);
        return bits_of_float((float)wide);
    } else if (how == AS_OTHER_FLOAT) {
        float narrow;
        memcpy(&narrow, &word, 4);
        return bits_of_double((double)narrow);
    }
    return word;
}

INLINE bool convert_rows(const Tile *tile, const Form form, uint64_t filler, uint64_t how, size_t size, Strided out) {
    bool changed = false;
    const size_t room = tile->room;
    const uint8_t *head = tile->heads;
#pragma GCC unroll 4
    for (size_t left = tile->count; left; left--, head += room, out.first += out.stride) {
        uint64_t missing = -(uint64_t)is_missing(head, &form); /* A mask: a branch would be hard to predict. */
        uint64_t word = converted(element_in(head, &form) & ~missing, how, size, &changed) | (filler & missing);
        memcpy(out.first, &word, size);
    }
    return changed;
}

/* Each of the usual forms gets a loop of its own, because assigning a constant tells the compiler what is left out. */
INLINE bool take_elements(const Tile *tile, Form form, uint64_t filler, uint64_t how, size_t size, Strided at) {
    bool is_bare = form.value.step == 1 && !form.sign;
    if (is_bare && !form.divisor) {
        form.value.step = 1, form.sign = 0, form.divisor = 0;
        if (form.null_mask) return convert_rows(tile, form, filler, how, size, at);
        form.null_mask = 0;
        return convert_rows(tile, form, 0, how, size, at);
    }
    bool is_float = how == AS_IS && size >= 4 && size == form.size;
    bool is_small = form.value.mask < 1 << 23 && form.value.base + (1 << 23) < 1 << 24;
    if (is_bare && is_small && is_float && form.divisor == 1 && form.nan > form.value.mask) {
        /* Floats that are whole numbers, which the conversion cannot change. */
        form.value.step = 1, form.sign = 0, form.divisor = 0;
        return convert_rows(tile, form, filler, AS_FLOAT, size, at);
    }
    return convert_rows(tile, form, filler, how, size, at);
}

static bool take_numbers(const Tile *tile, const Cell *cell, size_t size, Strided at) {
    const Form *form = tile->shard->forms + cell->field;
#define CASE(how, size) case how * 16 + size: return take_elements(tile, *form, cell->filler, how, size, at)
    switch (cell->how * 16 + size) {
        CASE(AS_IS, 1); CASE(AS_IS, 2); CASE(AS_IS, 4);
        CASE(AS_NARROWER, 1); CASE(AS_NARROWER, 2); CASE(AS_NARROWER, 4);
        CASE(AS_FLOAT, 4); CASE(AS_FLOAT, 8);
        CASE(AS_OTHER_FLOAT, 4); CASE(AS_OTHER_FLOAT, 8);
        default: return take_elements(tile, *form, cell->filler, AS_IS, 8, at);
    }
#undef CASE
}

/* Word by word: a wider load of words that were just stored would wait for them. */
INLINE void put_slot(uint8_t *out, uint64_t offset, uint64_t length, uint64_t checksum, uint64_t raw_length) {
    memcpy(out + 8 * OFFSET, &offset, 8);
    memcpy(out + 8 * LENGTH, &length, 8);
    memcpy(out + 8 * CHECKSUM, &checksum, 8);
    memcpy(out + 8 * RAW_LENGTH, &raw_length, 8);
}

/* A value that lies where it may not gets the offset 0, which `measure` reports. */
INLINE void take_slot(const uint8_t *head, const Form *form, uint64_t place, uint64_t table, uint8_t *out) {
    const uint8_t *at = head + form->value.bit / 8;
    if (form->kind == PLAIN) {
        uint64_t offset = load64(at + 8 * OFFSET), length = load64(at + 8 * LENGTH);
        bool is_inside = offset <= table && length <= table - offset;
        put_slot(out, is_inside ? offset : 0, length, load64(at + 8 * CHECKSUM), load64(at + 8 * RAW_LENGTH));
        return;
    }
    uint64_t length = number_in(head, &form->length), offset = number_in(head, &form->value);
    if (form->kind == INLINE_TEXT && length <= form->size) {
        put_slot(out, place + form->value.bit / 8, length, hash(at, length, 0), length);
    } else if (form->kind != INLINE_TEXT && offset <= table && table - offset >= 8 && length <= table - offset - 8) {
        put_slot(out, offset, length, form->salt + offset, length);
    } else {
        put_slot(out, 0, length, 0, length);
    }
}

static void take_others(const Tile *tile, const Cell *cell, const Records *records, size_t size, Strided out) {
    const Form form = tile->shard->forms[cell->field];
    const size_t count = tile->count, room = tile->room, *rows = tile->rows;
    const uint8_t *head = tile->heads;
    if (cell->how == AS_BYTES) {
        for (size_t i = 0; i < count; i++, head += room) {
            copy_bytes(out.first + rows[i] * out.stride, head + form.value.bit / 8, size);
        }
    } else if (cell->how == AS_SLOT) {
        const uint64_t table = records->tables[records->forms.homes[rows[0]]], *places = records->places;
        for (size_t i = 0; i < count; i++, head += room) {
            uint8_t *slot = out.first + rows[i] * out.stride;
            if (is_missing(head, &form)) put_slot(slot, 0, 0, 0, 0);
            else take_slot(head, &form, places[rows[i]], table, slot);
        }
    } else {
        bool if_present = cell->how == IS_PRESENT || form.kind == TABLE_TEXT;
        for (size_t i = 0; i < count; i++, head += room) {
            out.first[rows[i] * out.stride] = if_present & !is_missing(head, &form);
        }
    }
}

INLINE void prefetch_range(uintptr_t address, size_t size) {
    size = (size < 1024 ? size : 1024) + address % 64;
    for (size_t at = 0; at < size; at += 64) __builtin_prefetch((const void *)(address + at));
}

/* Starts on a few heads of the next tile. Asked for all at once, they would make the processor wait. */
INLINE void prefetch_heads(Tile *tile, const Records *records) {
    size_t end = tile->count + MOST_TILE_ROWS < tile->left ? tile->count + MOST_TILE_ROWS : tile->left;
    if (end > tile->prefetched + tile->per_cell) end = tile->prefetched + tile->per_cell;
    for (; tile->prefetched < end; tile->prefetched++) {
        size_t row = tile->rows[tile->prefetched];
        uintptr_t head = (uintptr_t)in_source(&records->sources, row, records->offsets[row], 0);
        prefetch_range(head, tile->shard->head_size + 8);
    }
}

/* A few moves are quicker than a call. */
INLINE void copy_row(uint8_t *out, const uint8_t *in, size_t size) {
    if (size <= 16 || size > 128) {
        copy_bytes(out, in, size);
        return;
    }
    for (size_t at = 0; at < size - 16; at += 16) {
        memcpy(out + at, in + at, 16);
        __asm__(""); /* Or the loop would become the call that it is to save. */
    }
    memcpy(out + size - 16, in + size - 16, 16);
}

/* As in `gather_heads`, a head is read once, and its fields are taken from the copy that is checked. */
static bool load_tile(Tile *tile, const Records *records, Mismatch *mismatch) {
    const size_t size = tile->shard->head_size, span = size + 8, room = tile->room = whole_lines(span);
    for (size_t i = 0; i < tile->count; i++) {
        size_t row = tile->rows[i];
        const uint8_t *head = in_source(&records->sources, row, records->offsets[row], span);
        if (!head) return false;
        copy_row(tile->heads + i * room, head, span);
    }
    for (size_t i = 0; records->ties && i < tile->count; i++) {
        size_t row = tile->rows[i];
        const uint8_t *head = tile->heads + i * room;
        uint64_t found = hash(head, size, 0) + records->ties[row], expected = load64(head + size);
        if (found != expected && (!mismatch->any || row < mismatch->row)) {
            *mismatch = (Mismatch){true, 0, row, found, expected};
        }
    }
    return true;
}

/* Numbers are made in a small matrix, whose rows are then copied to their places. */
static bool fill_output(Tile *tile, const Output *output, const Records *records) {
    uint8_t made[MOST_TILE_ROWS * RUN_BYTES];
    bool changed = false;
    const size_t size = output->size, stride = size * output->cell_count;
    for (size_t column = 0, end; column < output->cell_count; column = end) {
        uint8_t *out = output->out + column * size;
        end = column + 1;
        if (output->cells[column].how >= AS_BYTES) {
            prefetch_heads(tile, records);
            take_others(tile, output->cells + column, records, size, (Strided){out, stride});
            continue;
        }
        size_t most = column + RUN_BYTES / size;
        while (end < output->cell_count && end < most && output->cells[end].how < AS_BYTES) end++;
        size_t run = (end - column) * size;
        size_t rows_per_cell = tile->count / (end - column) + 1;
        for (size_t each = column, i = 0; each < end; each++) {
            prefetch_heads(tile, records);
            for (size_t stop = i + rows_per_cell; run >= 32 && i < stop && i < tile->count; i++) {
                prefetch_range((uintptr_t)(out + tile->rows[i] * stride), run);
            }
            changed |= take_numbers(tile, output->cells + each, size, (Strided){made + (each - column) * size, run});
        }
        if (run == stride && tile->rows[tile->count - 1] - tile->rows[0] == tile->count - 1) {
            memcpy(out + tile->rows[0] * stride, made, tile->count * run);
            continue;
        }
        for (size_t i = 0; i < tile->count; i++) copy_row(out + tile->rows[i] * stride, made + i * run, run);
    }
    return changed;
}

/* Puts the rows of each shard side by side in `order`. `counts` has a zero for each shard, before and after. */
static void group_by_shard(const uint64_t *shards, size_t first, size_t end, size_t *counts, size_t *order) {
    const size_t placed = (size_t)1 << 31; /* With this bit, a count has become the shard's next place in `order`. */
    size_t same = 0;
    for (size_t row = first; row < end; row++) same += shards[order[row - first] = row] == shards[first];
    if (same == end - first) return;
    for (size_t row = first; row < end; row++) counts[shards[row]]++;
    for (size_t row = first, next = 0; row < end; row++) {
        size_t *count = counts + shards[row];
        if (!(*count & placed)) {
            size_t rows = *count;
            *count = placed | next;
            next += rows;
        }
        order[(*count)++ & ~placed] = row;
    }
    for (size_t row = first; row < end; row++) counts[shards[row]] = 0;
}

bool gather_fields(size_t count, const Records *records, size_t output_count, const Output *outputs, void *scratch,
                   Mismatch *mismatch, bool *changed) {
    const uint64_t *shards = records->forms.homes;
    const size_t most_rows = tile_rows(records->longest_head);
    size_t *order = scratch, *counts = order + BLOCK_ROWS;
    uint8_t *copies = (uint8_t *)(counts + records->forms.count);
    copies += -(uintptr_t)copies % 64;
    size_t cells = 0;
    for (size_t o = 0; o < output_count; o++) cells += outputs[o].cell_count;
    memset(counts, 0, records->forms.count * sizeof *counts);
    for (size_t first = 0; first < count; first += BLOCK_ROWS) {
        size_t rows = count - first < BLOCK_ROWS ? count - first : BLOCK_ROWS;
        group_by_shard(shards, first, first + rows, counts, order);
        Tile tile = {.heads = copies, .per_cell = cells ? MOST_TILE_ROWS / cells + 1 : 0};
        for (size_t done = 0; done < rows; done += tile.count) {
            uint64_t shard = shards[order[done]];
            tile.rows = order + done;
            tile.shard = (const void *)records->forms.buffers[shard].data;
            tile.left = rows - done;
            tile.prefetched = tile.prefetched > tile.count ? tile.prefetched - tile.count : 0;
            tile.count = 1;
            while (tile.count < most_rows && done + tile.count < rows && shards[tile.rows[tile.count]] == shard) {
                tile.count++;
            }
            if (tile.prefetched < tile.count) tile.prefetched = tile.count;
            if (!load_tile(&tile, records, mismatch)) return false;
            for (size_t o = 0; o < output_count; o++) *changed |= fill_output(&tile, outputs + o, records);
        }
    }
    return true;
}
