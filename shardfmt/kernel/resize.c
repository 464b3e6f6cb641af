/* Resizing with Pillow's triangle or cubic filter, and flipping in the same pass.
 *
 * Each output row is filtered down the columns first, over whole rows, which the compiler vectorizes. Then it is
 * filtered across, with one pixel in each vector.
 */
#include "pixels.h"

/* For each output position along one axis, the first source position and the weights of `taps` in a row. */
typedef struct {
    size_t taps, begin, end; /* All of them lie from `begin` to `end`. */
    uint32_t *first;
    float *weights;
} Filter;

typedef struct {
    Source source;
    Image out;
    size_t stride;
    bool is_cubic;
    Filter down, across;
    float *tall, *wide; /* One row after each of the two filters, with room for a whole Pixel at its end. */
} Task;

/* The width of the filter's unit, in source pixels. It grows when shrinking, which prevents aliasing. */
static double unit_of(double from, double to, size_t count) {
    double step = (to - from) / (double)count;
    return step > 1 ? step : 1;
}

size_t resize_margin(double from, double to, size_t count, int filter) {
    double span = unit_of(from, to, count) * (filter == BICUBIC ? 4 : 2);
    return (size_t)span + (span > (double)(size_t)span);
}

static size_t taps_of(size_t length, double from, double to, size_t count, int filter) {
    size_t taps = resize_margin(from, to, count, filter);
    return taps < length ? taps : length;
}

INLINE float weight_at(float distance, bool is_cubic) {
    if (!is_cubic) return distance < 1 ? 1 - distance : 0;
    if (distance < 1) return (1.5f * distance - 2.5f) * distance * distance + 1;
    return distance < 2 ? ((2.5f - 0.5f * distance) * distance - 4) * distance + 2 : 0;
}

static void make_filter(Filter *filter, size_t length, double from, double to, size_t count, bool is_cubic, bool reverse) {
    size_t taps = filter->taps;
    double step = (to - from) / (double)count, unit = unit_of(from, to, count), reach = is_cubic ? 2 * unit : unit;
    float per_unit = (float)(1 / unit);
    for (size_t i = 0; i < count; i++) {
        double centre = from + ((double)i + 0.5) * step, lowest = centre - reach + 0.5;
        size_t first = lowest > 0 ? (size_t)lowest : 0, place = reverse ? count - 1 - i : i;
        first = first < length - taps ? first : length - taps;
        float *weights = filter->weights + place * taps, total = 0, start = (float)((double)first + 0.5 - centre);
        for (size_t tap = 0; tap < taps; tap++) {
            total += weights[tap] = weight_at(__builtin_fabsf(start + (float)(int32_t)tap) * per_unit, is_cubic);
        }
        for (size_t tap = 0; tap < taps; tap++) weights[tap] *= 1 / total;
        filter->first[place] = (uint32_t)first;
        if (!i) filter->begin = first;
        filter->end = first + taps;
    }
}

/* In 16 bits, which doubles the lanes. Each tap loses up to 1/256 of a level, so this suits only a few taps. */
INLINE void filter_down_few(float *restrict row, size_t size, const uint8_t *restrict in, size_t stride, size_t taps,
                            const float *weights) {
    uint16_t shares[4];
    for (size_t tap = 0; tap < taps; tap++) shares[tap] = (uint16_t)(weights[tap] * 65535 + 0.5f);
    for (size_t x = 0; x < size; x++) {
        uint16_t sum = 0;
        for (size_t tap = 0; tap < taps; tap++) {
            sum += (uint16_t)((uint32_t)shares[tap] * (uint16_t)(in[tap * stride + x] << 8) >> 16);
        }
        row[x] = (float)sum * (1.0f / 256);
    }
}

INLINE void filter_down(float *restrict row, size_t size, const uint8_t *restrict in, size_t stride, size_t taps,
                        const float *weights) {
    for (size_t tap = 0; tap < taps; tap += 2) { /* Two rows at a time, which halves the stores. */
        const uint8_t *a = in + tap * stride, *b = tap + 1 < taps ? a + stride : a;
        float of_a = weights[tap], of_b = tap + 1 < taps ? weights[tap + 1] : 0;
        if (!tap) {
            for (size_t x = 0; x < size; x++) row[x] = of_a * a[x] + of_b * b[x];
        } else if (of_a != 0 || of_b != 0) {
            for (size_t x = 0; x < size; x++) row[x] += of_a * a[x] + of_b * b[x];
        }
    }
}

/* Lanes past the last channel hold nothing of use, and the next pixel overwrites them. */
INLINE void filter_across(float *restrict out, size_t count, const float *restrict row, size_t channels, size_t taps,
                          const uint32_t *first, size_t begin, const float *weights) {
#pragma GCC unroll 2
    for (size_t x = 0; x < count; x++) {
        const float *in = row + (first[x] - begin) * channels;
        Pixel sum, pixel;
        memcpy(&sum, in, sizeof sum);
        sum *= weights[x * taps];
        for (size_t tap = 1; tap < taps; tap++) {
            memcpy(&pixel, in + tap * channels, sizeof pixel);
            sum += pixel * weights[x * taps + tap];
        }
        memcpy(out + x * channels, &sum, sizeof sum);
    }
}

/* Only the cubic filter overshoots. */
INLINE void store_levels(uint8_t *restrict out, const float *restrict row, size_t size, bool is_cubic) {
    if (is_cubic) {
        for (size_t x = 0; x < size; x++) out[x] = as_level((int32_t)(row[x] + 0.5f));
    } else {
        for (size_t x = 0; x < size; x++) out[x] = (uint8_t)(int32_t)(row[x] + 0.5f);
    }
}

INLINE void resize_rows_loops(const Task task) {
    const Filter down = task.down, across = task.across;
    const Source source = task.source;
    size_t channels = source.channels, stride = source.stride, used = (across.end - across.begin) * channels;
    for (size_t y = 0; y < task.out.height; y++) {
        const uint8_t *in = source.data + (down.first[y] - source.top) * stride + (across.begin - source.left) * channels;
        const float *weights = down.weights + y * down.taps;
        /* Stored pixels come from memory, and a crop's short rows are too far apart for the processor to foresee. */
        uintptr_t later = (uintptr_t)in + (down.taps + 2) * stride;
        for (size_t at = 0; at < used + 64; at += 64) __builtin_prefetch((const void *)(later + at));
        switch (task.is_cubic ? 0 : down.taps) { /* With constants, the loops over the taps unroll. */
        case 2: filter_down_few(task.tall, used, in, stride, 2, weights); break;
        case 3: filter_down_few(task.tall, used, in, stride, 3, weights); break;
        case 4: filter_down_few(task.tall, used, in, stride, 4, weights); break;
        default: filter_down(task.tall, used, in, stride, down.taps, weights);
        }
#define ACROSS(n, taps) \
    filter_across(task.wide, task.out.width, task.tall, n, taps, across.first, across.begin, across.weights)
        switch (channels == 3 ? across.taps : 0) {
        case 2: ACROSS(3, 2); break;
        case 3: ACROSS(3, 3); break;
        case 4: ACROSS(3, 4); break;
        case 5: ACROSS(3, 5); break;
        case 6: ACROSS(3, 6); break;
        default: ACROSS(channels, across.taps);
        }
        store_levels(task.out.data + y * task.stride, task.wide, task.out.width * channels, task.is_cubic);
    }
}

static void resize_rows(const Task task);
VECTORIZED(resize_rows, (const Task task), (task))

/* RGB pixels go as whole words, but for the two at the ends, whose fourth byte would be outside a row. */
INLINE void mirror_row(uint8_t *out, const uint8_t *in, size_t width, size_t channels) {
    memcpy(out, in + (width - 1) * channels, channels);
#pragma GCC unroll 4
    for (size_t x = 1; x + 1 < width; x++) memcpy(out + x * channels, in + (width - 1 - x) * channels, channels == 3 ? 4 : 1);
    memcpy(out + (width - 1) * channels, in, channels);
}

/* For a window of whole pixels that has the size of the result. */
static void copy_window(const Source *source, size_t top, size_t left, bool flip, Image out, size_t stride) {
    const uint8_t *in = source->data + (top - source->top) * source->stride + (left - source->left) * out.channels;
    for (size_t y = 0; y < out.height; y++) {
        uint8_t *row = out.data + y * stride;
        if (!flip) memcpy(row, in + y * source->stride, out.width * out.channels);
        else if (out.channels == 3) mirror_row(row, in + y * source->stride, out.width, 3);
        else mirror_row(row, in + y * source->stride, out.width, 1);
    }
}

bool resize(const Source *source, const double *window, bool flip, int filter, Image out, size_t stride, Bytes *scratch) {
    size_t left = (size_t)window[0], top = (size_t)window[1];
    bool starts_whole = window[0] == (double)left && window[1] == (double)top;
    if (starts_whole && window[2] == (double)(left + out.width) && window[3] == (double)(top + out.height)) {
        copy_window(source, top, left, flip, out, stride);
        return true;
    }
    Task task = {.source = *source, .out = out, .stride = stride, .is_cubic = filter == BICUBIC};
    task.down.taps = taps_of(source->height, window[1], window[3], out.height, filter);
    task.across.taps = taps_of(source->width, window[0], window[2], out.width, filter);
    size_t tall = source->width * out.channels + 4, wide = out.width * out.channels + 4;
    size_t down = out.height * task.down.taps, across = out.width * task.across.taps;
    task.tall = (void *)room_in(scratch, (tall + wide + down + across + out.height + out.width) * sizeof(float));
    if (!task.tall) return false;
    task.wide = task.tall + tall;
    task.down.weights = task.wide + wide;
    task.across.weights = task.down.weights + down;
    task.down.first = (void *)(task.across.weights + across);
    task.across.first = task.down.first + out.height;
    make_filter(&task.down, source->height, window[1], window[3], out.height, task.is_cubic, false);
    make_filter(&task.across, source->width, window[0], window[2], out.width, task.is_cubic, flip);
    /* The spare lanes are read. Bits that happen to be a subnormal number would be slow. */
    memset(task.tall + (task.across.end - task.across.begin) * out.channels, 0, sizeof(Pixel));
    resize_rows(task);
    return true;
}
