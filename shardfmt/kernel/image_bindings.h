/* The functions for images of `shardfmt.kernel.native`, as a part of module.c. image_twin.py documents them. */
#include "pixels.h"

static const float *take_floats(Call *call, PyObject *object, size_t count) {
    Bytes bytes = take_bytes(call, object, READ);
    need(call, bytes.size == count * sizeof(float), "an array has the wrong length");
    need(call, (uintptr_t)bytes.data % sizeof(float) == 0, "expected aligned floats");
    return (const void *)bytes.data;
}

/* A table of 64-bit words with `rows` times some number of rows, which is stored in `multiple`. */
static const void *take_rows(Call *call, PyObject *object, size_t rows, size_t row_words, size_t *multiple) {
    size_t words;
    const void *table = take_any_words(call, object, READ, &words);
    *multiple = rows ? words / (rows * row_words) : 0;
    need(call, *multiple * rows * row_words == words, "an array has the wrong length");
    return table;
}

FUNCTION(use_jpeg_library) {
    PyObject *path;
    if (!PyArg_ParseTuple(args, "O&", PyUnicode_FSConverter, &path)) return NULL;
    bool is_usable = use_jpeg_library(PyBytes_AsString(path));
    Py_DECREF(path);
    return PyBool_FromLong(is_usable);
}

FUNCTION(jpeg_sizes) {
    PyObject *data_in, *offsets_in, *out_in;
    int exif;
    if (!PyArg_ParseTuple(args, "OOpO", &data_in, &offsets_in, &exif, &out_in)) return NULL;
    Call call = {0};
    size_t bounds;
    Bytes data = take_bytes(&call, data_in, READ);
    const uint64_t *offsets = take_any_words(&call, offsets_in, READ, &bounds);
    need(&call, bounds > 0, "an array has the wrong length");
    int64_t *sizes = (void *)take_words(&call, out_in, WRITE, 2 * (bounds - 1));
    RUN(call, bounds > MANY_ROWS, jpeg_sizes(bounds - 1, data, offsets, exif, sizes))
    return give_none(&call);
}

FUNCTION(twister) {
    PyObject *seeds_in, *out_in;
    if (!PyArg_ParseTuple(args, "OO", &seeds_in, &out_in)) return NULL;
    Call call = {0};
    size_t count, words;
    const uint64_t *seeds = take_any_words(&call, seeds_in, READ, &count);
    double *out = (void *)take_any_words(&call, out_in, WRITE, &words);
    size_t draws = count ? words / count : 0;
    need(&call, draws * count == words && draws <= MOST_DRAWS, "an array has the wrong length");
    RUN(call, count > MANY_ROWS / 16, (twister(count, seeds, draws, out), true))
    return give_none(&call);
}

FUNCTION(render) {
    PyObject *data_in, *pictures_in, *outputs_in, *cursor_in, *failed_in;
    Py_ssize_t channels;
    if (!PyArg_ParseTuple(args, "OOnO!OO", &data_in, &pictures_in, &channels, &PyTuple_Type, &outputs_in, &cursor_in,
                          &failed_in)) {
        return NULL;
    }
    Call call = {0};
    size_t output_count;
    Bytes data = take_bytes(&call, data_in, READ), failed = take_bytes(&call, failed_in, WRITE);
    size_t count = failed.size;
    const int64_t *pictures = (void *)take_words(&call, pictures_in, READ, count * PICTURE_WORDS);
    uint64_t *cursor = take_words(&call, cursor_in, WRITE, 1);
    ImageOutput *outputs = take_items(&call, outputs_in, sizeof(ImageOutput), &output_count);
    need(&call, channels == 1 || channels == 3, "an image has 1 or 3 channels");
    for (size_t i = 0; i < output_count && !call.failed; i++) {
        PyObject *frames, *steps, *levels, *noise, *out;
        ImageOutput *output = outputs + i;
        if (!unpack(&call, outputs_in, i, "OOiOOO", &frames, &steps, &output->filter, &levels, &noise, &out)) break;
        output->frames = take_rows(&call, frames, count, FRAME_WORDS, &output->per_picture);
        output->steps = take_rows(&call, steps, count * output->per_picture, STEP_WORDS, &output->step_count);
        output->noise = take_floats(&call, noise, NOISE_VALUES);
        output->out = take_bytes(&call, out, WRITE);
        if (levels != Py_None) {
            output->levels = take_floats(&call, levels, 2 * (size_t)channels);
            need(&call, (uintptr_t)output->out.data % sizeof(float) == 0, "expected aligned floats");
        }
    }
    if (!call.failed && __atomic_load_n(cursor, __ATOMIC_RELAXED) < count) {
        PyThreadState *state = PyEval_SaveThread();
        Outcome outcome = render(data, count, pictures, (size_t)channels, output_count, outputs, cursor, failed.data);
        PyEval_RestoreThread(state);
        need(&call, outcome != OUTSIDE, "a range lies outside its buffer");
        allocated(&call, outcome == NO_MEMORY ? NULL : &call);
    }
    return give_none(&call);
}

FUNCTION(warp_values) {
    PyObject *source_in, *step_in, *fill_in, *out_in;
    Py_ssize_t height, width;
    if (!PyArg_ParseTuple(args, "O(nn)OOO", &source_in, &height, &width, &step_in, &fill_in, &out_in)) return NULL;
    Call call = {0};
    Bytes source = take_bytes(&call, source_in, READ), fill = take_bytes(&call, fill_in, READ);
    Bytes out = take_bytes(&call, out_in, WRITE);
    const double *step = (void *)take_words(&call, step_in, READ, STEP_WORDS);
    size_t total;
    bool fits = 0 < height && height <= LONGEST_SIDE && 0 < width && width <= LONGEST_SIDE;
    fits = fits && !__builtin_mul_overflow((size_t)(height * width), fill.size, &total);
    need(&call, fits && total == source.size && total == out.size, "an array has the wrong length");
    Image in = {source.data, (size_t)height, (size_t)width, fill.size};
    RUN(call, out.size > MANY_ROWS, (warp_values(in, step, fill.data, out.data), true))
    return give_none(&call);
}
