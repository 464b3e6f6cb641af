/* Resizing with a triangle filter, and flipping and normalizing in the same pass.
 *
 * Each output row is filtered down the columns first, over whole rows, which the compiler vectorizes. Then it is
 * filtered across, with one pixel in each vector.
 */
#include <stdlib.h>

#include "loops.h"

typedef float Pixel __attribute__((vector_size(4 * sizeof(float))));

/* For each output position along one axis, the first source position and the weights of `taps` in a row. */
typedef struct {
    size_t taps, begin, end; /* All of them lie from `begin` to `end`. */
    uint32_t *first;
    float *weights;
} Filter;

typedef struct {
    Image source, out;
    size_t channels;
    Filter down, across;
    float *tall, *wide;       /* One row after each of the two filters, with room for a whole Pixel at its end. */
    float *factors, *offsets; /* For each element of an output row, or NULL. */
} Task;

static bool make_filter(Filter *filter, size_t length, double from, double to, size_t count, bool reverse) {
    double step = (to - from) / (double)count, reach = step > 1 ? step : 1;
    size_t taps = (size_t)(2 * reach) + (2 * reach > (double)(size_t)(2 * reach));
    taps = taps < length ? taps : length;
    *filter = (Filter){taps, length, 0, calloc(count, sizeof(uint32_t)), calloc(count * taps, sizeof(float))};
    if (!filter->first || !filter->weights) return false;
    for (size_t i = 0; i < count; i++) {
        double centre = from + ((double)i + 0.5) * step, lowest = centre - reach + 0.5, total = 0;
        size_t first = lowest > 0 ? (size_t)lowest : 0, place = reverse ? count - 1 - i : i;
        first = first < length - taps ? first : length - taps;
        float *weights = filter->weights + place * taps;
        for (size_t tap = 0; tap < taps; tap++) {
            double weight = reach - __builtin_fabs((double)(first + tap) + 0.5 - centre);
            total += weights[tap] = weight > 0 ? (float)weight : 0;
        }
        for (size_t tap = 0; tap < taps; tap++) weights[tap] *= 1 / (float)total;
        filter->first[place] = (uint32_t)first;
        if (!i) filter->begin = first;
        filter->end = first + taps;
    }
    return true;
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
        } else if (of_a > 0 || of_b > 0) {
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

INLINE void store_levels(uint8_t *restrict out, const float *restrict row, size_t size) {
    for (size_t x = 0; x < size; x++) out[x] = (uint8_t)(int32_t)(row[x] + 0.5f);
}

INLINE void store_floats(float *restrict out, const float *restrict row, size_t size, const float *restrict factors,
                         const float *restrict offsets) {
    for (size_t x = 0; x < size; x++) out[x] = (float)(int32_t)(row[x] + 0.5f) * factors[x] + offsets[x];
}

INLINE void resize_rows(const Task task) {
    const Filter down = task.down, across = task.across;
    size_t channels = task.channels, stride = task.source.width * channels, size = task.out.width * channels;
    for (size_t y = 0; y < task.out.height; y++) {
        const uint8_t *in = task.source.data + down.first[y] * stride + across.begin * channels;
        const float *weights = down.weights + y * down.taps;
        size_t used = (across.end - across.begin) * channels;
        switch (down.taps) { /* With constants, the loops over the taps unroll. */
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
        default: ACROSS(channels, across.taps);
        }
        if (task.factors) {
            store_floats((float *)(void *)task.out.data + y * size, task.wide, size, task.factors, task.offsets);
        } else {
            store_levels(task.out.data + y * size, task.wide, size);
        }
    }
}

#ifdef __x86_64__
__attribute__((target("avx2"))) static void resize_rows_avx2(const Task task) { resize_rows(task); }
#endif

static void run(const Task task) {
#ifdef __x86_64__
    if (uses_avx2) {
        resize_rows_avx2(task);
        return;
    }
#endif
    resize_rows(task);
}

bool resize(const Resize *job) {
    const Image source = job->source, out = job->out;
    const double *box = job->box;
    const float *levels = job->levels;
    size_t channels = job->channels, size = out.width * channels, tall = source.width * channels + 4;
    Task task = {.source = source, .out = out, .channels = channels, .tall = calloc(tall + 3 * size + 4, sizeof(float))};
    bool ready = task.tall && make_filter(&task.down, source.height, box[1], box[3], out.height, false) &&
                 make_filter(&task.across, source.width, box[0], box[2], out.width, job->flip);
    if (ready) {
        task.wide = task.tall + tall;
        if (levels) {
            task.factors = task.wide + size + 4;
            task.offsets = task.factors + size;
            for (size_t x = 0; x < size; x++) {
                task.factors[x] = levels[x % channels];
                task.offsets[x] = levels[channels + x % channels];
            }
        }
        run(task);
    }
    void *blocks[] = {task.tall, task.down.first, task.down.weights, task.across.first, task.across.weights};
    for (size_t i = 0; i < sizeof blocks / sizeof *blocks; i++) free(blocks[i]);
    return ready;
}
