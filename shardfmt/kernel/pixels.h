/* The loops over images, which use no Python API. image_twin.py has their contracts. */
#ifndef SHARDFMT_PIXELS_H
#define SHARDFMT_PIXELS_H

#include "loops.h"

/* Defines `name`, which runs the inline function `name_loops` as compiled for the instructions in use. */
#ifdef __x86_64__
#define VECTORIZED(name, parameters, arguments)                                                    \
    __attribute__((target("avx2"))) static void name##_avx2 parameters { name##_loops arguments; } \
    void name parameters {                                                                         \
        if (uses_avx2) name##_avx2 arguments;                                                      \
        else name##_loops arguments;                                                               \
    }
#else
#define VECTORIZED(name, parameters, arguments) \
    void name parameters { name##_loops arguments; }
#endif

/* The columns of the three tables of `render`, the kinds of step, and the choices of a warp. */
enum { AT, BYTES, HEIGHT, WIDTH, CHANNELS, SCALE, PICTURE_WORDS };
enum { WINDOW, INNER = 4, SIZE = 6, CORNER = 8, FLIP = 10, PLACE, FRAME_WORDS };
enum { KIND, AMOUNT, MATRIX = 1, FILTER = 7, BORDER, FILL, STEP_WORDS = 12 };
enum { NOTHING, WARP, BRIGHTNESS, CONTRAST, SATURATION, HUE, SHARPNESS, BLUR, POSTERIZE, SOLARIZE, AUTOCONTRAST,
       EQUALIZE, ERASE };
enum { NEAREST, BILINEAR, BICUBIC };
enum { CONSTANT, EDGE, REFLECT, SYMMETRIC };

enum { LONGEST_SIDE = 1 << 28, NOISE_VALUES = 4096, MOST_BLUR_RADIUS = 512 };
enum { SLACK = 32 }; /* Spare bytes after scratch memory, so that a loop may move a whole vector for its last pixel. */

typedef float Pixel __attribute__((vector_size(4 * sizeof(float))));

typedef struct {
    uint8_t *data;
    size_t height, width, channels;
} Image;

typedef struct {
    size_t top, left, bottom, right;
} Region;

/* An image of which only a part is in memory: `data` is the pixel at `top` and `left`. */
typedef struct {
    const uint8_t *data;
    size_t height, width, channels, stride, top, left;
} Source;

/* A number from a table, made safe to convert. NaN gives `least`. */
INLINE double bounded(double value, double least, double most) { return value > most ? most : value > least ? value : least; }

/* The mask keeps GCC from narrowing to bytes before it clamps, which takes many times the instructions. */
INLINE uint8_t as_level(int32_t value) {
    int32_t above_zero = value > 0 ? value : 0, level = above_zero < 255 ? above_zero : 255;
    return (uint8_t)(level & 255);
}

/* ITU-R 601 luma, in Pillow's fixed point. */
INLINE uint8_t grey_of(const uint8_t *rgb) {
    return (uint8_t)((rgb[0] * 19595u + rgb[1] * 38470u + rgb[2] * 7471u + 32768) >> 16);
}

/* render.c */
typedef struct {
    const double *frames, *steps;
    size_t per_picture, step_count;
    int filter;
    const float *levels, *noise; /* `levels` is NULL for an output of bytes. */
    Bytes out;
} ImageOutput;
typedef enum { DONE, OUTSIDE, NO_MEMORY } Outcome;
Outcome render(Bytes data, size_t count, const int64_t *pictures, size_t channels, size_t output_count,
               const ImageOutput *outputs, uint64_t *cursor, uint8_t *failed);
uint8_t *room_in(Bytes *scratch, size_t size); /* Grows it, and may lose its content. NULL if there is no memory. */

/* resize.c. `out` has rows that are `stride` bytes apart. It returns false only if there is no memory. */
size_t resize_margin(double from, double to, size_t count, int filter); /* How far it reads outside of its window. */
bool resize(const Source *source, const double *window, bool flip, int filter, Image out, size_t stride, Bytes *scratch);

/* warp.c. `warp` needs SLACK after both images. In `warp_values`, `channels` is the bytes of a pixel. */
void warp(Image in, const double *step, uint8_t *out);
void warp_values(Image in, const double *step, const uint8_t *fill, uint8_t *out);

/* colour.c. `rows` is room for `floats_to_blur` floats. */
void recolour(Image image, int kind, double amount);
void sharpen(Image in, double amount, uint8_t *out);
size_t floats_to_blur(Image in);
void blur(Image in, const double *step, float *rows, uint8_t *out);
void normalize(Image in, const float *levels, float *out);

/* jpeg.c. `decode_jpeg` decodes at least `region`, and returns false for a file that it does not find faultless.
 * `kept` starts as NULL, and holds one thread's decoder from file to file until `close_jpeg`. */
typedef struct JpegDecoder JpegDecoder;
bool use_jpeg_library(const char *path);
bool jpeg_sizes(size_t count, Bytes data, const uint64_t *offsets, bool exif, int64_t *sizes);
bool decode_jpeg(JpegDecoder **kept, Bytes file, unsigned scale, Region region, Bytes *scratch, Source *source);
void close_jpeg(JpegDecoder **kept);

/* twister.c */
enum { MOST_DRAWS = 100 };
void twister(size_t count, const uint64_t *seeds, size_t draws, double *out);

#endif
