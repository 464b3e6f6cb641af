/* Affine warps. The matrix takes the centre of an output pixel to a place in the input. */
#include "pixels.h"

#ifdef __x86_64__
#include <emmintrin.h>
#endif

/* With 16 bits after the point, as Pillow has it. The limits keep every sum inside 63 bits. */
static int64_t fixed_point(double value, double limit) {
    double scaled = bounded(value, -limit, limit) * 65536 + 0.5;
    return (int64_t)scaled - (scaled < (double)(int64_t)scaled);
}

/* `moved` bytes are copied for each pixel, which is quicker if that is a whole word. */
INLINE void warp_nearest(Image in, const double *m, const uint8_t *fill, uint8_t *out, size_t size, size_t moved) {
    int64_t x_per_column = fixed_point(m[0], 0x1p16), x_per_row = fixed_point(m[1], 0x1p16);
    int64_t y_per_column = fixed_point(m[3], 0x1p16), y_per_row = fixed_point(m[4], 0x1p16);
    int64_t first_x = fixed_point(m[2] + m[0] * 0.5 + m[1] * 0.5, 0x1p40);
    int64_t first_y = fixed_point(m[5] + m[3] * 0.5 + m[4] * 0.5, 0x1p40);
    for (size_t row = 0; row < in.height; row++) {
        int64_t x = first_x + (int64_t)row * x_per_row, y = first_y + (int64_t)row * y_per_row;
        for (size_t column = 0; column < in.width; column++) {
            uint64_t across = (uint64_t)x >> 16, down = (uint64_t)y >> 16;
            memcpy(out, across < in.width && down < in.height ? in.data + (down * in.width + across) * size : fill, moved);
            out += size;
            x += x_per_column;
            y += y_per_column;
        }
    }
}

/* The position inside an axis that stands in for one outside it, or -1 for the fill. */
INLINE int64_t stand_in(int64_t at, int64_t length, int border) {
    if (0 <= at && at < length) return at;
    if (border == CONSTANT) return -1;
    if (border == EDGE || length == 1) return at < 0 ? 0 : length - 1;
    int64_t period = border == REFLECT ? 2 * length - 2 : 2 * length;
    at = (at % period + period) % period;
    return at < length ? at : period - at - (border != REFLECT);
}

static bool is_whole(double value) { return value == (double)(int64_t)bounded(value, -0x1p40, 0x1p40); }

static bool is_shift(const double *m) {
    return m[0] == 1 && m[1] == 0 && m[3] == 0 && m[4] == 1 && is_whole(m[2]) && is_whole(m[5]);
}

INLINE void shift(Image in, const double *step, const uint8_t *fill, uint8_t *out, size_t size) {
    int64_t across = (int64_t)step[MATRIX + 2], down = (int64_t)step[MATRIX + 5];
    int64_t height = (int64_t)in.height, width = (int64_t)in.width;
    int border = (int)bounded(step[BORDER], CONSTANT, SYMMETRIC);
    for (int64_t row = 0; row < height; row++) {
        int64_t y = stand_in(row + down, height, border);
        const uint8_t *from = in.data + (size_t)(y < 0 ? 0 : y) * in.width * size;
        for (int64_t column = 0; column < width;) {
            int64_t at = column + across, x = y < 0 ? -1 : stand_in(at, width, border), run = 1;
            if (x >= 0 && x == at) {
                run = width - (at > column ? at : column);
                memcpy(out, from + (size_t)x * size, (size_t)run * size);
            } else {
                memcpy(out, x < 0 ? fill : from + (size_t)x * size, size);
            }
            out += (size_t)run * size;
            column += run;
        }
    }
}

/* Four bytes as floats, and back, clipped and rounded down. GCC's own conversions go byte by byte. */
#ifdef __x86_64__
INLINE Pixel load_pixel(const uint8_t *at) {
    int32_t word;
    memcpy(&word, at, sizeof word);
    __m128i zero = _mm_setzero_si128();
    return _mm_cvtepi32_ps(_mm_unpacklo_epi16(_mm_unpacklo_epi8(_mm_cvtsi32_si128(word), zero), zero));
}

INLINE void store_pixel(uint8_t *at, Pixel pixel) {
    __m128i shorts = _mm_packs_epi32(_mm_cvttps_epi32(pixel), _mm_setzero_si128());
    int32_t word = _mm_cvtsi128_si32(_mm_packus_epi16(shorts, shorts));
    memcpy(at, &word, sizeof word);
}
#else
INLINE Pixel load_pixel(const uint8_t *at) { return (Pixel){at[0], at[1], at[2], at[3]}; }

INLINE void store_pixel(uint8_t *at, Pixel pixel) {
    for (int lane = 0; lane < 4; lane++) at[lane] = as_level((int32_t)pixel[lane]);
}
#endif

/* The weights of the samples around a place that is `share` past the earlier of the middle two. The cubic is that of
 * Pillow's warps, which is sharper than that of its resize. */
INLINE Pixel weights_at(float share, int taps) {
    if (taps == 2) return (Pixel){1 - share, share};
    return (Pixel){0, 1, 0, 0} + share * ((Pixel){-1, 0, 1, 0} + share * ((Pixel){2, -2, 1, -1} + share * (Pixel){-1, 1, -1, 1}));
}

INLINE size_t nearest_inside(int64_t at, size_t length) { return at < 0 ? 0 : (size_t)at < length ? (size_t)at : length - 1; }

/* A square of samples. Unless it `is_clear` of the image's edges, those are repeated. */
INLINE Pixel weighted(Image in, int64_t top, int64_t left, Pixel down, Pixel across, int taps, bool is_clear) {
    Pixel sum = {0};
#pragma GCC unroll 4
    for (int j = 0; j < taps; j++) {
        size_t row = is_clear ? (size_t)(top + j) : nearest_inside(top + j, in.height);
        Pixel line = {0};
#pragma GCC unroll 4
        for (int i = 0; i < taps; i++) {
            size_t column = is_clear ? (size_t)(left + i) : nearest_inside(left + i, in.width);
            Pixel sample = load_pixel(in.data + (row * in.width + column) * in.channels) * across[i];
            line = i ? line + sample : sample;
        }
        sum = j ? sum + line * down[j] : line * down[j];
    }
    return sum;
}

INLINE void warp_smooth(Image in, const double *m, const uint8_t *fill, uint8_t *out, int taps) {
    double width = (double)in.width, height = (double)in.height;
    for (size_t row = 0; row < in.height; row++) {
        double first_x = m[1] * ((double)row + 0.5) + m[2], first_y = m[4] * ((double)row + 0.5) + m[5], centre = 0.5;
        for (size_t column = 0; column < in.width; column++, centre++, out += in.channels) {
            double x = first_x + m[0] * centre, y = first_y + m[3] * centre;
            if (!(0 <= x && x < width && 0 <= y && y < height)) {
                memcpy(out, fill, 4);
                continue;
            }
            int64_t right = (int64_t)(x + 0.5), below = (int64_t)(y + 0.5); /* The first pixel centres past the place. */
            Pixel across = weights_at((float)(x + 0.5 - (double)right), taps);
            Pixel down = weights_at((float)(y + 0.5 - (double)below), taps);
            Pixel sum = {0.001f, 0.001f, 0.001f}; /* So that a flat area is not rounded down a level. */
            int64_t left = right - taps / 2, top = below - taps / 2;
            bool is_clear = left >= 0 && top >= 0 && (size_t)(left + taps) <= in.width && (size_t)(top + taps) <= in.height;
            if (is_clear) sum += weighted(in, top, left, down, across, taps, true);
            else sum += weighted(in, top, left, down, across, taps, false);
            store_pixel(out, sum);
        }
    }
}

INLINE void warp_loops(Image in, const double *step, uint8_t *out) {
    uint8_t fill[4] = {0};
    for (size_t channel = 0; channel < in.channels; channel++) fill[channel] = (uint8_t)bounded(step[FILL + channel], 0, 255);
    const double *matrix = step + MATRIX;
    if (is_shift(matrix) && in.channels == 3) shift(in, step, fill, out, 3);
    else if (is_shift(matrix)) shift(in, step, fill, out, 1);
    else if (step[FILTER] == BILINEAR) warp_smooth(in, matrix, fill, out, 2);
    else if (step[FILTER] == BICUBIC) warp_smooth(in, matrix, fill, out, 4);
    else if (in.channels == 3) warp_nearest(in, matrix, fill, out, 3, 4);
    else warp_nearest(in, matrix, fill, out, 1, 1);
}

VECTORIZED(warp, (Image in, const double *step, uint8_t *out), (in, step, out))

void warp_values(Image in, const double *step, const uint8_t *fill, uint8_t *out) {
    const double *matrix = step + MATRIX;
    if (is_shift(matrix)) shift(in, step, fill, out, in.channels);
    else if (in.channels == 1) warp_nearest(in, matrix, fill, out, 1, 1);
    else if (in.channels == 4) warp_nearest(in, matrix, fill, out, 4, 4);
    else if (in.channels == 8) warp_nearest(in, matrix, fill, out, 8, 8);
    else warp_nearest(in, matrix, fill, out, in.channels, in.channels);
}
