/* Affine warps. The matrix takes the centre of an output pixel to a place in the input. */
#include "pixels.h"

typedef uint8_t Bytes4 __attribute__((vector_size(4)));
typedef int32_t Whole4 __attribute__((vector_size(4 * sizeof(int32_t))));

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

INLINE Pixel load_pixel(const uint8_t *at) {
    Bytes4 bytes;
    memcpy(&bytes, at, sizeof bytes);
    return __builtin_convertvector(((Whole4){bytes[0], bytes[1], bytes[2], bytes[3]}), Pixel);
}

/* Between the middle two of four samples. The cubic is the one of Pillow's warps, which is sharper than its resize. */
INLINE Pixel between(const Pixel *samples, float share, int taps) {
    if (taps == 2) return samples[0] + (samples[1] - samples[0]) * share;
    Pixel a = samples[0], b = samples[1], c = samples[2], d = samples[3];
    return b + share * (c - a + share * (2 * (a - b) + c - d + share * (b - a + d - c)));
}

INLINE size_t nearest_inside(int64_t at, size_t length) { return at < 0 ? 0 : (size_t)at < length ? (size_t)at : length - 1; }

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
            float across = (float)(x + 0.5 - (double)right), down = (float)(y + 0.5 - (double)below);
            Pixel lines[4], samples[4];
            for (int j = 0; j < taps; j++) {
                const uint8_t *line = in.data + nearest_inside(below - taps / 2 + j, in.height) * in.width * in.channels;
                for (int i = 0; i < taps; i++) {
                    samples[i] = load_pixel(line + nearest_inside(right - taps / 2 + i, in.width) * in.channels);
                }
                lines[j] = between(samples, across, taps);
            }
            Whole4 levels = __builtin_convertvector(between(lines, down, taps), Whole4);
            if (taps == 4) levels = (levels & (levels > 0)) | (levels > 255);
            Bytes4 bytes = __builtin_convertvector(levels, Bytes4);
            memcpy(out, &bytes, sizeof bytes);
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
