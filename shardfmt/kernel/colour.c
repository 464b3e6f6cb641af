/* Operations on colours, which move no pixel. They round as Pillow does. */
#include <math.h>

#include "pixels.h"

/* `base` for a factor of 0, and `value` for 1. */
INLINE uint8_t blend(int32_t base, int32_t value, float factor) {
    return as_level((int32_t)((float)base + factor * (float)(value - base)));
}

INLINE void blend_with_level(uint8_t *data, size_t size, int32_t level, float factor) {
    for (size_t x = 0; x < size; x++) data[x] = blend(level, data[x], factor);
}

INLINE int32_t mean_grey(Image image) {
    uint64_t total = 0, count = image.height * image.width;
    for (size_t start = 0; start < count; start += 1 << 16) { /* In pieces whose sums fit 32 bits. */
        size_t end = count - start < 1 << 16 ? count : start + (1 << 16);
        uint32_t sum = 0;
        if (image.channels == 3) {
            for (size_t x = start; x < end; x++) sum += grey_of(image.data + 3 * x);
        } else {
            for (size_t x = start; x < end; x++) sum += image.data[x];
        }
        total += sum;
    }
    return (int32_t)((2 * total + count) / (2 * count));
}

INLINE void blend_with_grey(uint8_t *rgb, size_t count, float factor) {
    for (size_t x = 0; x < count; x++) {
        uint8_t grey = grey_of(rgb + 3 * x);
        for (size_t channel = 0; channel < 3; channel++) rgb[3 * x + channel] = blend(grey, rgb[3 * x + channel], factor);
    }
}

INLINE int16_t least(int16_t a, int16_t b) { return a < b ? a : b; }
INLINE int16_t most(int16_t a, int16_t b) { return a > b ? a : b; }
INLINE int16_t wrapped(int16_t angle, int16_t circle) { return angle >= circle ? (int16_t)(angle - circle) : angle; }

/* Angles are in units of which the pixel's chroma makes a sixth of the circle, so that nothing is divided. */
INLINE void turn_hue(uint8_t *rgb, size_t count, double turns) {
    uint16_t share = (uint16_t)((turns < 0 ? turns + 1 : turns) * 65535 + 0.5);
    for (size_t x = 0; x < count; x++) {
        int16_t r = rgb[3 * x], g = rgb[3 * x + 1], b = rgb[3 * x + 2];
        int16_t high = most(r, most(g, b)), chroma = (int16_t)(high - least(r, least(g, b)));
        int16_t circle = (int16_t)(6 * chroma);
        int16_t by_red = (int16_t)(circle + g - b), by_green = (int16_t)(2 * chroma + b - r);
        int16_t by_blue = (int16_t)(4 * chroma + r - g), by_other = high == g ? by_green : by_blue;
        int16_t hue = wrapped(high == r ? by_red : by_other, circle);
        uint16_t sixteenths = (uint16_t)((uint32_t)(uint16_t)(circle << 4) * share >> 16);
        hue = wrapped((int16_t)(hue + (int16_t)((uint16_t)(sixteenths + 8) >> 4)), circle);
        for (int16_t channel = 0; channel < 3; channel++) {
            int16_t angle = wrapped((int16_t)(hue + (5 - 2 * channel) * chroma), circle);
            int16_t drop = least(least(angle, (int16_t)(4 * chroma - angle)), chroma);
            rgb[3 * x + (size_t)channel] = (uint8_t)(high - most(drop, 0));
        }
    }
}

static void stretch_table(const size_t *counts, uint8_t *table) {
    int low = 0, high = 255;
    while (!counts[low]) low++;
    while (!counts[high]) high--;
    double scale = high > low ? 255.0 / (high - low) : 1, offset = high > low ? -low * scale : 0;
    for (int level = 0; level < 256; level++) table[level] = as_level((int32_t)(level * scale + offset));
}

static void equalize_table(const size_t *counts, size_t total, uint8_t *table) {
    int high = 255;
    while (!counts[high]) high--;
    size_t step = (total - counts[high]) / 255, below = step / 2;
    for (size_t level = 0; level < 256; level++) {
        size_t mapped = step ? below / step : level;
        table[level] = (uint8_t)(mapped < 255 ? mapped : 255);
        below += counts[level];
    }
}

INLINE void map_by_histogram(uint8_t *data, size_t count, size_t channels, int kind) {
    size_t counts[3][256] = {{0}};
    uint8_t tables[3][256];
    for (size_t x = 0; x < count; x++) {
        for (size_t channel = 0; channel < channels; channel++) counts[channel][data[x * channels + channel]]++;
    }
    for (size_t channel = 0; channel < channels; channel++) {
        if (kind == EQUALIZE) equalize_table(counts[channel], count, tables[channel]);
        else stretch_table(counts[channel], tables[channel]);
    }
    for (uint8_t *pixel = data; pixel < data + count * channels; pixel += channels) {
        for (size_t channel = 0; channel < channels; channel++) pixel[channel] = tables[channel][pixel[channel]];
    }
}

INLINE void recolour_loops(Image image, int kind, double amount) {
    uint8_t *data = image.data;
    size_t count = image.height * image.width, size = count * image.channels;
    bool is_rgb = image.channels == 3;
    float factor = (float)bounded(amount, 0, 1e6);
    if (kind == BRIGHTNESS || kind == CONTRAST) {
        blend_with_level(data, size, kind == CONTRAST ? mean_grey(image) : 0, factor);
    } else if (kind == SATURATION && is_rgb) {
        blend_with_grey(data, count, factor);
    } else if (kind == HUE && is_rgb) {
        turn_hue(data, count, bounded(amount, -0.5, 0.5));
    } else if (kind == POSTERIZE) {
        uint8_t kept = (uint8_t)(0xFF00 >> (int)bounded(amount, 0, 8));
        for (size_t x = 0; x < size; x++) data[x] &= kept;
    } else if (kind == SOLARIZE && amount <= 255) {
        uint8_t lowest = (uint8_t)ceil(bounded(amount, 0, 255));
        for (size_t x = 0; x < size; x++) data[x] = data[x] >= lowest ? (uint8_t)~data[x] : data[x];
    } else if (kind == AUTOCONTRAST || kind == EQUALIZE) {
        if (is_rgb) map_by_histogram(data, count, 3, kind);
        else map_by_histogram(data, count, 1, kind);
    }
}

VECTORIZED(recolour, (Image image, int kind, double amount), (image, kind, amount))

INLINE void sharpen_row(const uint8_t *restrict above, const uint8_t *restrict row, const uint8_t *restrict below,
                        size_t size, size_t pixel, float factor, uint8_t *restrict out) {
    for (size_t x = pixel; x < size - pixel; x++) {
        uint16_t sum = (uint16_t)(above[x - pixel] + above[x] + above[x + pixel] + row[x - pixel] + 5 * row[x] +
                                  row[x + pixel] + below[x - pixel] + below[x] + below[x + pixel] + 6);
        out[x] = blend((uint16_t)(sum / 13), row[x], factor);
    }
}

/* Blends with a smoothed copy, whose outermost pixels are the image's own. */
INLINE void sharpen_loops(Image in, double amount, uint8_t *out) {
    size_t size = in.width * in.channels;
    float factor = (float)bounded(amount, 0, 1e6);
    memcpy(out, in.data, in.height * size);
    for (size_t y = 1; y + 1 < in.height; y++) {
        const uint8_t *row = in.data + y * size;
        sharpen_row(row - size, row, row + size, size, in.channels, factor, out + y * size);
    }
}

VECTORIZED(sharpen, (Image in, double amount, uint8_t *out), (in, amount, out))

/* One side of a Gaussian, from its centre. Gives its radius, without the tail that cannot change a level. */
static size_t gaussian(double sigma, double wanted_radius, float *weights) {
    sigma = bounded(sigma, 1e-3, 1e6);
    size_t radius = (size_t)bounded(wanted_radius < 4 * sigma ? wanted_radius : 4 * sigma, 0, MOST_BLUR_RADIUS);
    float total = 0;
    for (size_t at = 0; at <= radius; at++) {
        weights[at] = (float)exp(-0.5 * (double)(at * at) / (sigma * sigma));
        total += at ? 2 * weights[at] : weights[at];
    }
    for (size_t at = 0; at <= radius; at++) weights[at] /= total;
    return radius;
}

/* Position `at`, which may be negative as an unsigned number, in an axis that is mirrored at its end pixels. */
INLINE size_t reflected(size_t at, size_t length) {
    if (at < length) return at;
    size_t period = 2 * length - 2, distance = (int64_t)at < 0 ? -at : at;
    distance = period ? distance % period : 0;
    return distance < length ? distance : period - distance;
}

INLINE void add_bytes(float *restrict sums, const uint8_t *restrict a, const uint8_t *restrict b, size_t size, float weight) {
    for (size_t x = 0; x < size; x++) sums[x] += weight * (float)(a[x] + b[x]);
}

INLINE void add_floats(float *restrict sums, const float *restrict a, const float *restrict b, size_t size, float weight) {
    for (size_t x = 0; x < size; x++) sums[x] += weight * (a[x] + b[x]);
}

size_t floats_to_blur(Image in) { return 2 * (in.width + MOST_BLUR_RADIUS) * in.channels; }

INLINE void blur_loops(Image in, const double *step, float *rows, uint8_t *out) {
    float across[MOST_BLUR_RADIUS + 1], down[MOST_BLUR_RADIUS + 1];
    size_t wide = gaussian(step[AMOUNT], step[AMOUNT + 1], across), tall = gaussian(step[AMOUNT], step[AMOUNT + 2], down);
    size_t channels = in.channels, size = in.width * channels;
    float *restrict sums = rows, *restrict line = rows + size + wide * channels;
    for (size_t y = 0; y < in.height; y++) {
        const uint8_t *row = in.data + y * size;
        for (size_t x = 0; x < size; x++) line[x] = down[0] * row[x];
        for (size_t at = 1; at <= tall; at++) {
            const uint8_t *above = in.data + reflected(y - at, in.height) * size;
            add_bytes(line, above, in.data + reflected(y + at, in.height) * size, size, down[at]);
        }
        for (size_t at = 1; at <= wide; at++) {
            const float *left = line + reflected(-at, in.width) * channels;
            const float *right = line + reflected(in.width - 1 + at, in.width) * channels;
            for (size_t channel = 0; channel < channels; channel++) {
                (line - at * channels)[channel] = left[channel];
                (line + size + (at - 1) * channels)[channel] = right[channel];
            }
        }
        for (size_t x = 0; x < size; x++) sums[x] = across[0] * line[x] + 0.5f;
        for (size_t at = 1; at <= wide; at++) add_floats(sums, line - at * channels, line + at * channels, size, across[at]);
        uint8_t *restrict result = out + y * size;
        for (size_t x = 0; x < size; x++) result[x] = (uint8_t)(int32_t)sums[x];
    }
}

VECTORIZED(blur, (Image in, const double *step, float *rows, uint8_t *out), (in, step, rows, out))

INLINE void normalize_loops(Image in, const float *levels, float *restrict out) {
    enum { RUN = 96 }; /* Whole pixels, and whole vectors. */
    float factors[RUN], offsets[RUN];
    for (size_t x = 0; x < RUN; x += in.channels) {
        for (size_t channel = 0; channel < in.channels; channel++) {
            factors[x + channel] = levels[channel];
            offsets[x + channel] = levels[in.channels + channel];
        }
    }
    const uint8_t *restrict data = in.data;
    size_t size = in.height * in.width * in.channels, start = 0;
    for (; start + RUN <= size; start += RUN) {
        for (size_t x = 0; x < RUN; x++) out[start + x] = data[start + x] * factors[x] + offsets[x];
    }
    for (size_t x = 0; start + x < size; x++) out[start + x] = data[start + x] * factors[x] + offsets[x];
}

VECTORIZED(normalize, (Image in, const float *levels, float *out), (in, levels, out))
