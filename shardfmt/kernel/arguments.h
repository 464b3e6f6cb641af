/* Python's objects as the buffers that the loops take, held until the call ends.
 *
 * After one argument is refused, the later ones give nothing, so a function takes them all and tests `failed` once.
 */
#ifndef SHARDFMT_ARGUMENTS_H
#define SHARDFMT_ARGUMENTS_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <errno.h>

#include "loops.h"

enum { READ = PyBUF_SIMPLE, WRITE = PyBUF_WRITABLE, VIEWS_PER_BLOCK = 32 };

/* Buffers are held in a chain of blocks, because a Py_buffer must not move. */
typedef struct Block {
    struct Block *previous;
    size_t count;
    Py_buffer views[VIEWS_PER_BLOCK];
} Block;

typedef struct {
    Block *held;
    void *sources[2], *items; /* The arrays of `take_sources`, which a call may use twice, and `take_items`. */
    void *scratch;
    bool failed;
} Call;

static bool need(Call *call, bool condition, const char *problem) {
    if (!condition && !call->failed) PyErr_SetString(PyExc_ValueError, problem);
    return !(call->failed |= !condition);
}

/* For a step that has set Python's exception itself if it failed. */
static bool succeeded(Call *call, bool condition) { return !(call->failed |= !condition); }

static void *allocated(Call *call, void *memory) {
    if (!memory && !call->failed) PyErr_NoMemory();
    succeeded(call, memory);
    return memory;
}

static Bytes take_bytes(Call *call, PyObject *object, int access) {
    static uint64_t nothing; /* An empty buffer need not have an address, but memcpy needs one. */
    if (call->failed) return (Bytes){0};
    if (!call->held || call->held->count == VIEWS_PER_BLOCK) {
        Block *block = allocated(call, PyMem_Malloc(sizeof(Block)));
        if (!block) return (Bytes){0};
        block->previous = call->held;
        block->count = 0;
        call->held = block;
    }
    Py_buffer *view = call->held->views + call->held->count;
    if (!succeeded(call, PyObject_GetBuffer(object, view, access) == 0)) return (Bytes){0};
    call->held->count++;
    return (Bytes){view->len ? view->buf : (void *)&nothing, (size_t)view->len};
}

/* An array of 64-bit words of any length, which is stored in `count`. */
static uint64_t *take_any_words(Call *call, PyObject *object, int access, size_t *count) {
    Bytes bytes = take_bytes(call, object, access);
    *count = bytes.size / 8;
    bool is_aligned = ((uintptr_t)bytes.data | bytes.size) % 8 == 0;
    return need(call, is_aligned, "expected aligned words") ? (void *)bytes.data : NULL;
}

static uint64_t *take_words(Call *call, PyObject *object, int access, size_t count) {
    size_t found;
    uint64_t *words = take_any_words(call, object, access, &found);
    need(call, found == count, "an array has the wrong length");
    return words;
}

/* `count` slots of one size, each of at least `least` words. */
static void take_slots(Call *call, PyObject *object, int access, size_t count, size_t least, Column *column) {
    size_t words;
    column->slots = take_any_words(call, object, access, &words);
    column->stride = count ? words / count : least;
    need(call, column->stride >= least && column->stride * count == words, "an array has the wrong length");
}

/* A flag for each of `count` rows, or NULL for None. */
static const uint8_t *take_flags(Call *call, PyObject *object, size_t count) {
    if (object == Py_None) return NULL;
    Bytes flags = take_bytes(call, object, READ);
    need(call, flags.size == count, "an array has the wrong length");
    return flags.data;
}

/* Only the buffers that `homes` names are taken, so the cost does not grow with the number of shards. */
static Sources take_sources(Call *call, PyObject *list, PyObject *homes, size_t *count) {
    Sources sources = {.count = (size_t)PyList_Size(list), .homes = take_any_words(call, homes, READ, count)};
    Bytes *buffers = allocated(call, PyMem_Calloc(sources.count + 1, sizeof(Bytes)));
    call->sources[call->sources[0] != NULL] = buffers;
    for (size_t row = 0; row < *count && !call->failed; row++) {
        uint64_t home = sources.homes[row];
        if (home < sources.count && !buffers[home].data) {
            PyObject *item = PySequence_GetItem(list, (Py_ssize_t)home);
            if (succeeded(call, item)) buffers[home] = take_bytes(call, item, READ);
            Py_XDECREF(item);
        }
    }
    sources.buffers = buffers;
    return sources;
}

/* A zeroed struct for each item of a tuple. */
static void *take_items(Call *call, PyObject *tuple, size_t size, size_t *count) {
    *count = (size_t)PyTuple_Size(tuple);
    return call->items = allocated(call, PyMem_Calloc(*count + 1, size));
}

static bool unpack(Call *call, PyObject *tuple, size_t index, const char *format, ...) {
    PyObject *item = PyTuple_GetItem(tuple, (Py_ssize_t)index);
    if (!need(call, PyTuple_Check(item), "expected a tuple")) return false;
    va_list targets;
    va_start(targets, format);
    succeeded(call, PyArg_VaParse(item, format, targets));
    va_end(targets);
    return !call->failed;
}

/* Releases everything, and says whether the call succeeded. */
static bool finish(Call *call) {
    for (Block *block = call->held, *previous; block; block = previous) {
        while (block->count) PyBuffer_Release(block->views + --block->count);
        previous = block->previous;
        PyMem_Free(block);
    }
    PyMem_Free(call->sources[0]);
    PyMem_Free(call->sources[1]);
    PyMem_Free(call->items);
    PyMem_Free(call->scratch);
    return !call->failed;
}

#endif
