/* The Python module `shardfmt.kernel.native`. twin.py documents its functions. */
#include "arguments.h"

/* Winning the GIL back can take 5 ms, so a loop over fewer rows than this keeps it, unless it can wait for a disk. */
enum { MANY_ROWS = 1 << 16 };

/* Runs a loop unless an argument was refused, and raises if the loop meets a range outside its buffer. */
#define RUN(call, without_gil, loop)                                      \
    if (!(call).failed) {                                                 \
        PyThreadState *state = (without_gil) ? PyEval_SaveThread() : NULL; \
        bool is_inside = (loop);                                          \
        if (state) PyEval_RestoreThread(state);                           \
        need(&(call), is_inside, "a range lies outside its buffer");      \
    }

#define FUNCTION(name) static PyObject *py_##name(PyObject *Py_UNUSED(module), PyObject *args)

static bool is_power_of_two(size_t n) { return n && !(n & (n - 1)); }

static PyObject *give_none(Call *call) { return finish(call) ? Py_NewRef(Py_None) : NULL; }

static PyObject *give_mismatch(Call *call, Mismatch first) {
    if (!first.any) return give_none(call);
    if (!finish(call)) return NULL;
    unsigned long long found = first.found, expected = first.expected;
    return Py_BuildValue("nnKK", (Py_ssize_t)first.column, (Py_ssize_t)first.row, found, expected);
}

FUNCTION(locate) {
    PyObject *numbers_in, *bounds_in, *tables_in, *salts_in, *sizes_in, *out;
    if (!PyArg_ParseTuple(args, "OOOOOO", &numbers_in, &bounds_in, &tables_in, &salts_in, &sizes_in, &out)) return NULL;
    Call call = {0};
    size_t count, shards;
    const uint64_t *numbers = take_any_words(&call, numbers_in, READ, &count);
    const uint64_t *tables = take_any_words(&call, tables_in, READ, &shards);
    const uint64_t *bounds = take_words(&call, bounds_in, READ, shards + 1);
    const uint64_t *salts = take_words(&call, salts_in, READ, shards);
    const uint64_t *sizes = take_words(&call, sizes_in, READ, shards);
    uint64_t *rows = take_words(&call, out, WRITE, 3 * count);
    RUN(call, count > MANY_ROWS,
        locate(count, numbers, shards, bounds, tables, salts, sizes, rows, rows + count, rows + 2 * count))
    return give_none(&call);
}

FUNCTION(feistel) {
    PyObject *keys_in, *bits_in, *which_in, *values_in;
    if (!PyArg_ParseTuple(args, "OOOO", &keys_in, &bits_in, &which_in, &values_in)) return NULL;
    Call call = {0};
    size_t count, networks;
    const uint64_t *bits = take_any_words(&call, bits_in, READ, &networks);
    const uint64_t *keys = take_words(&call, keys_in, READ, 12 * networks);
    const uint64_t *which = take_any_words(&call, which_in, READ, &count);
    uint64_t *values = take_words(&call, values_in, WRITE, count);
    RUN(call, count > MANY_ROWS, feistel(count, which, networks, keys, bits, values))
    return give_none(&call);
}

FUNCTION(permute) {
    PyObject *keys_in, *values_in;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(args, "OnO", &keys_in, &size, &values_in)) return NULL;
    Call call = {0};
    size_t count;
    const uint64_t *keys = take_words(&call, keys_in, READ, 12);
    uint64_t *values = take_any_words(&call, values_in, WRITE, &count);
    size_t room = need(&call, size >= 0, "a size is negative") ? scratch_for_permute((uint64_t)size, count) : 0;
    if (room) call.scratch = allocated(&call, PyMem_Malloc(room));
    RUN(call, count > MANY_ROWS / 4, permute(count, keys, (uint64_t)size, call.scratch, values))
    return give_none(&call);
}

FUNCTION(count_up) {
    PyObject *places_in, *sizes_in, *firsts_in, *out_in;
    Py_ssize_t step, width;
    if (!PyArg_ParseTuple(args, "OOOnnO", &places_in, &sizes_in, &firsts_in, &step, &width, &out_in)) return NULL;
    Call call = {0};
    size_t count;
    const uint64_t *places = take_any_words(&call, places_in, READ, &count);
    const uint64_t *sizes = take_words(&call, sizes_in, READ, count);
    const uint64_t *firsts = take_words(&call, firsts_in, READ, count);
    Bytes out = take_bytes(&call, out_in, WRITE);
    need(&call, width == 4 || width == 8, "an element has 4 or 8 bytes");
    RUN(call, out.size > 16 * MANY_ROWS, count_up(count, places, sizes, firsts, (uint64_t)step, (size_t)width, out))
    return give_none(&call);
}

FUNCTION(gather_heads) {
    PyObject *list, *homes, *offsets_in, *ties_in, *parts_in;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(args, "O!OOOnO!", &PyList_Type, &list, &homes, &offsets_in, &ties_in, &size, &PyTuple_Type,
                          &parts_in)) {
        return NULL;
    }
    Call call = {0};
    size_t count, part_count, total;
    Sources sources = take_sources(&call, list, homes, &count);
    const uint64_t *offsets = take_words(&call, offsets_in, READ, count);
    const uint64_t *ties = ties_in == Py_None ? NULL : take_words(&call, ties_in, READ, count);
    Part *parts = take_items(&call, parts_in, sizeof(Part), &part_count);
    need(&call, size >= 0, "a size is negative");
    for (size_t p = 0; p < part_count; p++) {
        Py_ssize_t offset, length;
        PyObject *out_in;
        if (!unpack(&call, parts_in, p, "nnO", &offset, &length, &out_in)) break;
        Bytes out = take_bytes(&call, out_in, WRITE);
        parts[p] = (Part){(size_t)offset, (size_t)length, out.data};
        need(&call, offset >= 0 && length >= 0 && length <= size - offset, "a part lies outside the head");
        bool overflows = __builtin_mul_overflow(count, parts[p].size, &total);
        need(&call, !overflows && total == out.size, "an array has the wrong length");
    }
    Mismatch mismatch = {0};
    if (ties && !call.failed) {
        bool is_possible = !count || in_source(&sources, 0, offsets[0], (size_t)size);
        if (need(&call, is_possible, "a range lies outside its buffer")) {
            call.scratch = allocated(&call, PyMem_Malloc(scratch_for_heads(count ? (size_t)size : 0)));
        }
    }
    RUN(call, true,
        gather_heads(count, &sources, offsets, ties, (size_t)size, part_count, parts, call.scratch, &mismatch))
    return give_mismatch(&call, mismatch);
}

static Output take_output(Call *call, PyObject *cells, Py_ssize_t size, PyObject *out_in, size_t count) {
    size_t words, total = 0;
    Output output = {.cells = (const void *)take_any_words(call, cells, READ, &words), .size = (size_t)size};
    Bytes out = take_bytes(call, out_in, WRITE);
    output.cell_count = words / 3;
    output.out = out.data;
    bool fits = size >= 0 && words % 3 == 0 && !__builtin_mul_overflow(output.size, output.cell_count, &total);
    fits = fits && !__builtin_mul_overflow(total, count, &total) && total == out.size;
    if (need(call, fits, "an array has the wrong length")) need(call, suits_size(&output), "a size is wrong");
    return output;
}

/* Checks the forms of each shard that is read, and returns the size of the longest head. */
static size_t check_forms(Call *call, const Sources *forms, size_t count, size_t output_count, const Output *outputs) {
    size_t longest = 0;
    bool fits = true;
    if (call->failed) return 0;
    for (size_t row = 0; row < count; row++) fits &= forms->homes[row] < forms->count;
    for (const Bytes *each = forms->buffers; fits && each < forms->buffers + forms->count; each++) {
        if (!each->data) continue;
        const ShardForms *shard = (const void *)each->data;
        fits = (uintptr_t)each->data % 8 == 0 && each->size % sizeof(Form) == 8 && shard->head_size <= 1 << 30;
        size_t form_count = each->size / sizeof(Form);
        for (size_t o = 0; fits && o < output_count; o++) fits = fits_head(shard, form_count, outputs + o);
        if (fits && shard->head_size > longest) longest = shard->head_size;
    }
    need(call, fits, "a range lies outside its buffer");
    return longest;
}

FUNCTION(gather_fields) {
    PyObject *list, *homes, *offsets, *ties, *forms, *shards, *places, *tables, *outputs_in;
    if (!PyArg_ParseTuple(args, "O!OOOO!OOOO!", &PyList_Type, &list, &homes, &offsets, &ties, &PyList_Type, &forms,
                          &shards, &places, &tables, &PyTuple_Type, &outputs_in)) {
        return NULL;
    }
    Call call = {0};
    size_t count, rows, output_count;
    Records records = {.sources = take_sources(&call, list, homes, &count)};
    records.forms = take_sources(&call, forms, shards, &rows);
    need(&call, rows == count, "an array has the wrong length");
    records.offsets = take_words(&call, offsets, READ, count);
    records.places = take_words(&call, places, READ, count);
    records.ties = ties == Py_None ? NULL : take_words(&call, ties, READ, count);
    records.tables = take_words(&call, tables, READ, records.forms.count);
    Output *outputs = take_items(&call, outputs_in, sizeof(Output), &output_count);
    for (size_t o = 0; o < output_count; o++) {
        PyObject *cells, *out;
        Py_ssize_t size;
        if (!unpack(&call, outputs_in, o, "OnO", &cells, &size, &out)) break;
        outputs[o] = take_output(&call, cells, size, out, count);
    }
    records.longest_head = check_forms(&call, &records.forms, count, output_count, outputs);
    size_t room = scratch_for_fields(records.longest_head, records.forms.count);
    if (!call.failed) call.scratch = allocated(&call, PyMem_Malloc(room));
    Mismatch mismatch = {0};
    bool changed = false;
    RUN(call, true, gather_fields(count, &records, output_count, outputs, call.scratch, &mismatch, &changed))
    PyObject *first = give_mismatch(&call, mismatch);
    return first ? Py_BuildValue("NO", first, changed ? Py_True : Py_False) : NULL;
}

FUNCTION(number_texts) {
    PyObject *data, *offsets, *present, *buckets, *known, *known_offsets, *out_in;
    Py_ssize_t known_count;
    int may_add;
    if (!PyArg_ParseTuple(args, "OOOOOOnpO", &data, &offsets, &present, &buckets, &known, &known_offsets, &known_count,
                          &may_add, &out_in)) {
        return NULL;
    }
    Call call = {0};
    size_t count, bounds;
    uint64_t *out = take_any_words(&call, out_in, WRITE, &count);
    Column texts = {.data = take_bytes(&call, data, READ)};
    texts.offsets = take_words(&call, offsets, READ, count + 1);
    texts.present = take_flags(&call, present, count);
    TextTable table = {.data = take_bytes(&call, known, WRITE), .count = (size_t)known_count};
    table.buckets = take_any_words(&call, buckets, WRITE, &table.bucket_count);
    table.offsets = take_any_words(&call, known_offsets, WRITE, &bounds);
    table.capacity = bounds - 1;
    bool fits = is_power_of_two(table.bucket_count) && table.count < bounds;
    fits &= (bounds | table.bucket_count) <= UINT32_MAX;
    need(&call, fits, "an array has the wrong length");
    RUN(call, count > MANY_ROWS / 32, number_texts(count, &texts, &table, may_add, out))
    return finish(&call) ? PyLong_FromSize_t(table.count) : NULL;
}

FUNCTION(natural_keys) {
    PyObject *data, *offsets, *out_in, *ends_in, *prefixes_in;
    if (!PyArg_ParseTuple(args, "OOOOO", &data, &offsets, &out_in, &ends_in, &prefixes_in)) return NULL;
    Call call = {0};
    size_t count;
    uint64_t *prefixes = take_any_words(&call, prefixes_in, WRITE, &count);
    uint64_t *ends = take_words(&call, ends_in, WRITE, count + 1);
    Column texts = {.data = take_bytes(&call, data, READ)};
    texts.offsets = take_words(&call, offsets, READ, count + 1);
    Bytes out = take_bytes(&call, out_in, WRITE);
    bool has_keys = true;
    RUN(call, true, natural_keys(count, &texts, out, ends, prefixes, &has_keys))
    return finish(&call) ? PyBool_FromLong(has_keys) : NULL;
}

FUNCTION(split_cells) {
    PyObject *text, *odd_edges, *out_in, *places_in, *offsets_in;
    unsigned char delimiter;
    int has_quotes;
    Py_ssize_t width;
    if (!PyArg_ParseTuple(args, "ObpOnOOO", &text, &delimiter, &has_quotes, &odd_edges, &width, &out_in, &places_in,
                          &offsets_in)) {
        return NULL;
    }
    Call call = {0};
    Lines lines = {take_bytes(&call, text, READ), 0, (size_t)width, delimiter, has_quotes, NULL};
    lines.odd_edges = take_flags(&call, odd_edges, 256);
    Bytes out = take_bytes(&call, out_in, WRITE), offsets = take_bytes(&call, offsets_in, WRITE);
    uint64_t *places = take_words(&call, places_in, WRITE, lines.width);
    bool fits = lines.odd_edges && width > 0 && width < 1 << 24 && out.size <= INT32_MAX;
    fits = fits && out.size == lines.text.size + CELL_SLACK * lines.width && (uintptr_t)offsets.data % 4 == 0;
    if (need(&call, fits && offsets.size && offsets.size % (4 * lines.width) == 0, "an array has the wrong length")) {
        lines.rows = offsets.size / 4 / lines.width - 1;
        call.scratch = allocated(&call, PyMem_Malloc(scratch_for_cells(lines.rows, lines.width)));
    }
    size_t quoted = 0;
    bool is_simple = false;
    RUN(call, true,
        (is_simple = split_cells(&lines, call.scratch, out.data, places, (void *)offsets.data, &quoted), true))
    return is_simple ? (finish(&call) ? PyLong_FromSize_t(quoted) : NULL) : give_none(&call);
}

FUNCTION(count_byte) {
    PyObject *text_in;
    unsigned char byte;
    if (!PyArg_ParseTuple(args, "Ob", &text_in, &byte)) return NULL;
    Call call = {0};
    Bytes text = take_bytes(&call, text_in, READ);
    size_t count = 0;
    RUN(call, text.size > 16 * MANY_ROWS, (count = count_byte(text, byte), true))
    return finish(&call) ? PyLong_FromSize_t(count) : NULL;
}

FUNCTION(parse_integers) {
    PyObject *text_in, *offsets_in, *out_in;
    if (!PyArg_ParseTuple(args, "OOO", &text_in, &offsets_in, &out_in)) return NULL;
    Call call = {0};
    size_t count;
    uint64_t *out = take_any_words(&call, out_in, WRITE, &count);
    Bytes text = take_bytes(&call, text_in, READ), offsets = take_bytes(&call, offsets_in, READ);
    need(&call, offsets.size == 4 * (count + 1) && (uintptr_t)offsets.data % 4 == 0, "an array has the wrong length");
    bool are_plain = false;
    RUN(call, count > MANY_ROWS / 32, parse_integers(count, text, (void *)offsets.data, out, &are_plain))
    return finish(&call) ? PyBool_FromLong(are_plain) : NULL;
}

FUNCTION(measure) {
    PyObject *slots, *homes_in, *ends_in, *offsets;
    Py_ssize_t start, unit;
    if (!PyArg_ParseTuple(args, "OOnOnO", &slots, &homes_in, &start, &ends_in, &unit, &offsets)) return NULL;
    Call call = {0};
    size_t count, shards, outside = 0;
    const uint64_t *homes = take_any_words(&call, homes_in, READ, &count);
    const uint64_t *ends = take_any_words(&call, ends_in, READ, &shards);
    Column column = {.offsets = take_words(&call, offsets, WRITE, count + 1)};
    take_slots(&call, slots, READ, count, AXES, &column);
    bool plain = false;
    RUN(call, count > MANY_ROWS,
        measure(count, homes, shards, ends, (uint64_t)start, (uint64_t)unit, &column, &outside, &plain))
    if (!finish(&call)) return NULL;
    if (outside < count) return Py_BuildValue("nO", (Py_ssize_t)outside, Py_False);
    return Py_BuildValue("OO", Py_None, plain ? Py_True : Py_False);
}

FUNCTION(gather_values) {
    PyObject *list, *homes, *columns_in;
    int verify;
    if (!PyArg_ParseTuple(args, "O!OpO!", &PyList_Type, &list, &homes, &verify, &PyTuple_Type, &columns_in)) {
        return NULL;
    }
    Call call = {0};
    size_t count, column_count;
    Sources sources = take_sources(&call, list, homes, &count);
    Column *columns = take_items(&call, columns_in, sizeof(Column), &column_count);
    for (size_t c = 0; c < column_count; c++) {
        PyObject *slots, *offsets, *out, *checksum_follows = Py_None;
        if (!unpack(&call, columns_in, c, "OOO|O", &slots, &offsets, &out, &checksum_follows)) break;
        columns[c].checksum_follows = take_flags(&call, checksum_follows, count);
        take_slots(&call, slots, READ, count, CHECKSUM + 1, columns + c);
        columns[c].offsets = take_words(&call, offsets, READ, count + 1);
        columns[c].data = take_bytes(&call, out, WRITE);
    }
    Mismatch mismatch = {0};
    RUN(call, true, gather_values(count, &sources, verify, column_count, columns, &mismatch))
    return give_mismatch(&call, mismatch);
}

/* A table's short texts often repeat, and giving one again is quicker than making it. */
enum { RECENT_TEXTS = 1024, LONGEST_RECENT = 16 };

typedef struct {
    uint64_t words[2];
    size_t size;
    PyObject *text; /* Borrowed from the list that is being made. */
} RecentText;

static PyObject *new_text(const uint8_t *in, size_t size, RecentText *recent) {
    if (!recent || size > LONGEST_RECENT) return PyUnicode_DecodeUTF8((const char *)in, (Py_ssize_t)size, NULL);
    uint64_t first = size >= 8 ? load64(in) : 0, last = size >= 8 ? load64(in + size - 8) : 0;
    for (size_t at = 0; size < 8 && at < size; at++) first = first << 8 | in[at];
    recent += ((first + rotate(last, 29)) * PRIME64_1 >> 48) % RECENT_TEXTS;
    if (recent->text && recent->words[0] == first && recent->words[1] == last && recent->size == size) {
        return Py_NewRef(recent->text);
    }
    *recent = (RecentText){{first, last}, size, PyUnicode_DecodeUTF8((const char *)in, (Py_ssize_t)size, NULL)};
    return recent->text;
}

FUNCTION(split) {
    PyObject *data_in, *offsets_in, *list = NULL;
    int as_text;
    if (!PyArg_ParseTuple(args, "OOp", &data_in, &offsets_in, &as_text)) return NULL;
    Call call = {0};
    size_t bounds;
    Bytes data = take_bytes(&call, data_in, READ);
    const uint64_t *offsets = take_any_words(&call, offsets_in, READ, &bounds);
    if (need(&call, bounds > 0, "an array has the wrong length")) list = PyList_New((Py_ssize_t)bounds - 1);
    succeeded(&call, list);
    if (as_text && !call.failed && bounds > RECENT_TEXTS / 8) { /* Fewer do not pay for clearing the table. */
        call.scratch = allocated(&call, PyMem_Calloc(RECENT_TEXTS, sizeof(RecentText)));
    }
    for (size_t row = 0; !call.failed && row + 1 < bounds; row++) {
        uint64_t from = offsets[row], size = offsets[row + 1] - from;
        const uint8_t *in = inside(data, from, size);
        if (!need(&call, in, "a range lies outside its buffer")) break;
        PyObject *item = as_text ? new_text(in, size, call.scratch)
                                 : PyBytes_FromStringAndSize((const char *)in, (Py_ssize_t)size);
        if (succeeded(&call, item)) PyList_SetItem(list, (Py_ssize_t)row, item);
    }
    if (!finish(&call)) Py_CLEAR(list);
    return list;
}

FUNCTION(pad) {
    PyObject *data_in, *offsets_in, *filler_in, *out_in;
    if (!PyArg_ParseTuple(args, "OOOO", &data_in, &offsets_in, &filler_in, &out_in)) return NULL;
    Call call = {0};
    size_t bounds;
    Bytes data = take_bytes(&call, data_in, READ), filler = take_bytes(&call, filler_in, READ);
    Bytes out = take_bytes(&call, out_in, WRITE);
    const uint64_t *offsets = take_any_words(&call, offsets_in, READ, &bounds);
    size_t count = bounds - 1, row_size = bounds > 1 ? out.size / count : 0;
    need(&call, bounds > 0 && row_size * count == out.size, "an array has the wrong length");
    bool fits = is_power_of_two(filler.size) && filler.size <= 8 && row_size % filler.size == 0;
    need(&call, fits, "the filler does not fit");
    RUN(call, out.size > 4 * MANY_ROWS, pad(count, data, offsets, filler, row_size, out.data))
    return give_none(&call);
}

FUNCTION(hash_ranges) {
    PyObject *source_in, *offsets_in, *sizes_in, *out_in;
    if (!PyArg_ParseTuple(args, "OOOO", &source_in, &offsets_in, &sizes_in, &out_in)) return NULL;
    Call call = {0};
    size_t count;
    Bytes source = take_bytes(&call, source_in, READ);
    const uint64_t *offsets = take_any_words(&call, offsets_in, READ, &count);
    const uint64_t *sizes = take_words(&call, sizes_in, READ, count);
    uint64_t *out = take_words(&call, out_in, WRITE, count);
    RUN(call, source.size > MANY_ROWS, hash_ranges(count, source, offsets, sizes, out))
    return give_none(&call);
}

FUNCTION(build_heap) {
    PyObject *columns_in, *out_in;
    Py_ssize_t count, start;
    if (!PyArg_ParseTuple(args, "nO!nO", &count, &PyTuple_Type, &columns_in, &start, &out_in)) return NULL;
    Call call = {0};
    size_t column_count, used = 0;
    Bytes out = take_bytes(&call, out_in, WRITE);
    Column *columns = take_items(&call, columns_in, sizeof(Column), &column_count);
    need(&call, count >= 0 && start >= 0, "a size is negative");
    for (size_t c = 0; c < column_count; c++) {
        PyObject *data, *offsets, *present, *slots;
        Py_ssize_t alignment;
        if (!unpack(&call, columns_in, c, "OOOnO", &data, &offsets, &present, &alignment, &slots)) break;
        columns[c].data = take_bytes(&call, data, READ);
        columns[c].offsets = take_words(&call, offsets, READ, (size_t)count + 1);
        columns[c].alignment = (size_t)alignment;
        take_slots(&call, slots, WRITE, (size_t)count, AXES, columns + c);
        need(&call, is_power_of_two(columns[c].alignment) && columns[c].alignment <= 64, "an alignment is wrong");
        columns[c].present = take_flags(&call, present, (size_t)count);
    }
    RUN(call, true, !column_count || build_heap((size_t)count, column_count, columns, (uint64_t)start, out, &used))
    return finish(&call) ? PyLong_FromSize_t(used) : NULL;
}

FUNCTION(build_heads) {
    PyObject *columns_in, *out_in;
    Py_ssize_t count;
    if (!PyArg_ParseTuple(args, "nO!O", &count, &PyTuple_Type, &columns_in, &out_in)) return NULL;
    Call call = {0};
    size_t column_count, rows = count > 0 ? (size_t)count : 1;
    Bytes out = take_bytes(&call, out_in, WRITE);
    size_t row_size = out.size / rows;
    need(&call, count > 0 && out.size && out.size % rows == 0, "an array has the wrong length");
    CodeColumn *columns = take_items(&call, columns_in, sizeof(CodeColumn), &column_count);
    for (size_t c = 0; c < column_count; c++) {
        PyObject *integers_in, *lookup, *present, *texts;
        int is_signed;
        unsigned long long bit, bits, base, step, offset, size;
        if (!unpack(&call, columns_in, c, "OpOOKKKKOKK", &integers_in, &is_signed, &lookup, &present, &bit, &bits,
                    &base, &step, &texts, &offset, &size)) {
            break;
        }
        Bytes integers = take_bytes(&call, integers_in, READ);
        CodeColumn *column = columns + c;
        *column = (CodeColumn){.integers = integers.data, .width = integers.size / rows, .is_signed = is_signed,
                               .bit = bit, .bits = bits, .base = base, .step = step, .offset = offset, .size = size};
        if (texts != Py_None) column->texts = take_bytes(&call, texts, READ);
        column->present = take_flags(&call, present, rows);
        if (lookup != Py_None) column->lookup = take_any_words(&call, lookup, READ, &column->lookup_count);
        bool fits = integers.size % rows == 0 && is_power_of_two(column->width) && column->width <= 8;
        need(&call, fits, "an array has the wrong length");
        need(&call, step && bits <= 56 && bit / 8 + 8 <= row_size, "a code lies outside its row");
        need(&call, offset <= row_size && size <= row_size - offset, "a text lies outside its row");
    }
    RUN(call, out.size > MANY_ROWS, build_heads(rows, column_count, columns, row_size, out.data))
    return give_none(&call);
}

#include "image_bindings.h"

FUNCTION(advise) {
    PyObject *list, *homes, *offsets_in, *sizes_in;
    if (!PyArg_ParseTuple(args, "O!OOO", &PyList_Type, &list, &homes, &offsets_in, &sizes_in)) return NULL;
    Call call = {0};
    size_t count;
    Sources sources = take_sources(&call, list, homes, &count);
    const uint64_t *offsets = take_words(&call, offsets_in, READ, count);
    const uint64_t *sizes = take_words(&call, sizes_in, READ, count);
    RUN(call, true, (advise(count, &sources, offsets, sizes), true))
    return give_none(&call);
}

FUNCTION(advise_file) {
    PyObject *offsets_in, *sizes_in;
    int descriptor;
    if (!PyArg_ParseTuple(args, "iOO", &descriptor, &offsets_in, &sizes_in)) return NULL;
    Call call = {0};
    size_t count;
    const uint64_t *offsets = take_any_words(&call, offsets_in, READ, &count);
    const uint64_t *sizes = take_words(&call, sizes_in, READ, count);
    RUN(call, true, (advise_file(count, descriptor, offsets, sizes), true))
    return give_none(&call);
}

FUNCTION(read_ranges) {
    PyObject *offsets_in, *sizes_in, *out_in;
    int descriptor, error = 0;
    if (!PyArg_ParseTuple(args, "iOOO", &descriptor, &offsets_in, &sizes_in, &out_in)) return NULL;
    Call call = {0};
    size_t count;
    const uint64_t *offsets = take_any_words(&call, offsets_in, READ, &count);
    const uint64_t *sizes = take_words(&call, sizes_in, READ, count);
    Bytes out = take_bytes(&call, out_in, WRITE);
    RUN(call, true, read_ranges(count, descriptor, offsets, sizes, out, &error))
    if (!finish(&call)) return NULL;
    errno = error;
    return error > 0 ? PyErr_SetFromErrno(PyExc_OSError) : PyBool_FromLong(!error);
}

FUNCTION(use_instructions) {
    const char *name = NULL;
    return PyArg_ParseTuple(args, "|z", &name) ? Py_BuildValue("z", use_instructions(name)) : NULL;
}

#define ENTRY(name) {#name, py_##name, METH_VARARGS, NULL}

static PyMethodDef functions[] = {
    ENTRY(gather_fields),
    ENTRY(number_texts),
    ENTRY(natural_keys),
    ENTRY(split_cells),
    ENTRY(count_byte),
    ENTRY(parse_integers),
    ENTRY(permute),
    ENTRY(locate),
    ENTRY(gather_heads),
    ENTRY(measure),
    ENTRY(gather_values),
    ENTRY(split),
    ENTRY(pad),
    ENTRY(hash_ranges),
    ENTRY(build_heap),
    ENTRY(build_heads),
    ENTRY(advise),
    ENTRY(advise_file),
    ENTRY(read_ranges),
    ENTRY(use_instructions),
    ENTRY(feistel),
    ENTRY(count_up),
    ENTRY(use_jpeg_library),
    ENTRY(jpeg_sizes),
    ENTRY(twister),
    ENTRY(render),
    ENTRY(warp_values),
    {NULL, NULL, 0, NULL},
};

/* A call shares nothing with another but the choice of instructions, which only tests change after the import. */
static PyModuleDef_Slot slots[] = {
#ifdef Py_GIL_DISABLED
    {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
    {0, NULL},
};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, .m_name = "shardfmt.kernel.native", .m_methods = functions, .m_slots = slots,
};

PyMODINIT_FUNC PyInit_native(void) {
    use_instructions(NULL);
    return PyModuleDef_Init(&definition);
}
