/* Fields of records whose layout differs from shard to shard, as columns and as matrices. */
#include <math.h>

#include "loops.h"

enum {
    TILE_BYTES = 16384, /* Rows are taken in tiles that stay in the first-level cache while each cell visits them. */
    MOST_TILE_ROWS = 64,
    LEAD_ROWS = 16, /* How far the prefetches run ahead of the loads. */
    SLOT_SIZE = 32,
};

/* Some rows of a batch. */
typedef struct {
    size_t first, rows;
    const uint8_t *heads[MOST_TILE_ROWS];
    const Form *forms[MOST_TILE_ROWS]; /* Those of each row's shard. */
    bool is_one_shard;
} Tile;

INLINE size_t whole_lines(size_t size) { return (size + 63) / 64 * 64; }

INLINE size_t tile_rows(size_t longest) {
    size_t rows = 1 + TILE_BYTES / (longest + 8);
    return rows < MOST_TILE_ROWS ? rows : MOST_TILE_ROWS;
}

size_t scratch_for_fields(size_t longest) { return tile_rows(longest) * whole_lines(longest + 8) + 64; }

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
    double value = (double)(int64_t)number / (double)(int64_t)form->divisor;
    if (form->size == 4) return code == form->nan ? 0x7FC00000 : bits_of_float((float)value);
    return code == form->nan ? 0x7FF8000000000000 : bits_of_double(value);
}

/* Sets `changed` if the element does not survive. Rounding a float to a narrower one is no change. */
INLINE uint64_t converted(uint64_t word, uint64_t how, size_t size, bool *changed) {
    int64_t integer = (int64_t)word;
    if (how == AS_NARROWER && size < 8) {
        *changed |= (word + (1ULL << (8 * size - 1))) >> (8 * size) != 0;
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

INLINE bool take_elements(const Tile *tile, const Cell *cell, uint64_t how, size_t size, uint8_t *out, size_t stride) {
    bool changed = false;
    const size_t rows = tile->rows, field = cell->field;
    const uint64_t filler = cell->filler;
    for (size_t i = 0; i < rows; i++, out += stride) {
        const Form *form = tile->forms[i] + field;
        uint64_t missing = -(uint64_t)is_missing(tile->heads[i], form); /* A mask: a branch would be hard to predict. */
        uint64_t word = converted(element_in(tile->heads[i], form) & ~missing, how, size, &changed);
        word |= filler & missing;
        memcpy(out, &word, size);
    }
    return changed;
}

/* With a constant size and conversion, each of these is a loop of its own. */
static bool take_numbers(const Tile *tile, const Cell *cell, size_t size, uint8_t *out, size_t stride) {
#define CASE(how, size) case how * 16 + size: return take_elements(tile, cell, how, size, out, stride)
    switch (cell->how * 16 + size) {
        CASE(AS_IS, 1); CASE(AS_IS, 2); CASE(AS_IS, 4);
        CASE(AS_NARROWER, 1); CASE(AS_NARROWER, 2); CASE(AS_NARROWER, 4);
        CASE(AS_FLOAT, 4); CASE(AS_FLOAT, 8);
        CASE(AS_OTHER_FLOAT, 4); CASE(AS_OTHER_FLOAT, 8);
        default: return take_elements(tile, cell, AS_IS, 8, out, stride);
    }
#undef CASE
}

/* A value that lies where it may not gets the offset 0, which `measure` reports. */
INLINE void take_slot(const uint8_t *head, const Form *form, uint64_t place, uint64_t table, uint64_t *slot) {
    if (form->kind == PLAIN) {
        memcpy(slot, head + form->value.bit / 8, SLOT_SIZE);
        if (slot[OFFSET] > table || slot[LENGTH] > table - slot[OFFSET]) slot[OFFSET] = 0;
        return;
    }
    uint64_t length = slot[LENGTH] = slot[RAW_LENGTH] = number_in(head, &form->length);
    if (form->kind == INLINE_TEXT) {
        if (length > form->size) return;
        slot[OFFSET] = place + form->value.bit / 8;
        slot[CHECKSUM] = hash(head + form->value.bit / 8, length, 0);
        return;
    }
    uint64_t offset = number_in(head, &form->value);
    if (offset > table || table - offset < 8 || length > table - offset - 8) return;
    slot[OFFSET] = offset;
    slot[CHECKSUM] = form->salt + offset;
}

static void take_others(const Tile *tile, const Cell *cell, const Records *records, size_t size, uint8_t *out,
                        size_t stride) {
    for (size_t i = 0, row = tile->first; i < tile->rows; i++, row++, out += stride) {
        const uint8_t *head = tile->heads[i];
        const Form *form = tile->forms[i] + cell->field;
        if (cell->how == AS_BYTES) {
            copy_bytes(out, head + form->value.bit / 8, size);
        } else if (cell->how == AS_SLOT) {
            uint64_t slot[AXES] = {0};
            uint64_t table = records->tables[records->forms.homes[row]];
            if (!is_missing(head, form)) take_slot(head, form, records->places[row], table, slot);
            memcpy(out, slot, SLOT_SIZE);
        } else {
            *out = !is_missing(head, form) && (cell->how == IS_PRESENT || form->kind == TABLE_TEXT);
        }
    }
}

INLINE const ShardForms *forms_of(const Records *records, size_t row) {
    return (const void *)records->forms.buffers[records->forms.homes[row]].data;
}

/* As in `gather_heads`, a head that is checked is read once, and its fields are taken from the copy. */
static bool load_tile(Tile *tile, size_t count, const Records *records, uint8_t *scratch, size_t room,
                      Mismatch *mismatch) {
    size_t sizes[MOST_TILE_ROWS];
    tile->is_one_shard = true;
    for (size_t i = 0, row = tile->first; i < tile->rows; i++, row++) {
        const ShardForms *shard = forms_of(records, row);
        size_t span = (sizes[i] = shard->head_size) + 8;
        const uint8_t *head = in_source(&records->sources, row, records->offsets[row], span);
        if (!head) return false;
        if (row + LEAD_ROWS < count) {
            size_t later = row + LEAD_ROWS;
            uintptr_t next = (uintptr_t)in_source(&records->sources, later, records->offsets[later], 0);
            size_t ahead = (span < 1024 ? span : 1024) + next % 64;
            for (size_t at = 0; at < ahead; at += 64) __builtin_prefetch((const void *)(next + at));
        }
        if (records->ties) copy_bytes(scratch + i * room, head, span);
        tile->heads[i] = records->ties ? scratch + i * room : head;
        tile->forms[i] = shard->forms;
        tile->is_one_shard &= shard->forms == tile->forms[0];
    }
    for (size_t i = 0, row = tile->first; records->ties && i < tile->rows; i++, row++) {
        uint64_t found = hash(tile->heads[i], sizes[i], 0) + records->ties[row];
        uint64_t expected = load64(tile->heads[i] + sizes[i]);
        if (found != expected && !mismatch->any) *mismatch = (Mismatch){true, 0, row, found, expected};
    }
    return true;
}

bool gather_fields(size_t count, const Records *records, size_t output_count, const Output *outputs, uint8_t *scratch,
                   Mismatch *mismatch, bool *changed) {
    size_t most_rows = tile_rows(records->longest_head), room = whole_lines(records->longest_head + 8);
    scratch += -(uintptr_t)scratch % 64;
    Tile tile;
    for (tile.first = 0; tile.first < count; tile.first += tile.rows) {
        tile.rows = count - tile.first < most_rows ? count - tile.first : most_rows;
        if (!load_tile(&tile, count, records, scratch, room, mismatch)) return false;
        for (const Output *output = outputs; output < outputs + output_count; output++) {
            size_t size = output->size, stride = size * output->cell_count;
            uint8_t *out = output->out + tile.first * stride;
            for (const Cell *cell = output->cells; cell < output->cells + output->cell_count; cell++, out += size) {
                if (cell->how < AS_BYTES) *changed |= take_numbers(&tile, cell, size, out, stride);
                else take_others(&tile, cell, records, size, out, stride);
            }
        }
    }
    return true;
}
