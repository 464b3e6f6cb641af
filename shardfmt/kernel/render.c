/* Taking each picture of a batch all the way, while it is in the cache: decode, resize, steps, normalize, erase. */
#include <stdlib.h>

#include "pixels.h"

enum { DECODED, WORKING, SPARE, TABLES, SCRATCHES };

/* A row of an output's frames, checked. */
typedef struct {
    const double *window, *steps;
    Image inner, whole;
    size_t top, left;
    bool flip;
} Frame;

uint8_t *room_in(Bytes *scratch, size_t size) {
    if (size + SLACK > scratch->size) {
        free(scratch->data);
        scratch->data = malloc(size + SLACK);
        scratch->size = scratch->data ? size + SLACK : 0;
    }
    return scratch->data;
}

static size_t side(double value) { return (size_t)bounded(value, 0, LONGEST_SIDE); }

static size_t bytes_of(Image image) { return image.height * image.width * image.channels; }

static bool take_frame(const ImageOutput *output, size_t number, const Source *source, size_t channels, Frame *frame) {
    const double *row = output->frames + number * FRAME_WORDS, *window = row + WINDOW;
    *frame = (Frame){
        .window = window,
        .steps = output->steps + number * output->step_count * STEP_WORDS,
        .inner = {NULL, side(row[INNER]), side(row[INNER + 1]), channels},
        .whole = {NULL, side(row[SIZE]), side(row[SIZE + 1]), channels},
        .top = side(row[CORNER]),
        .left = side(row[CORNER + 1]),
        .flip = row[FLIP] != 0,
    };
    size_t element = output->levels ? sizeof(float) : 1, place = (size_t)bounded(row[PLACE], 0, 0x1p53);
    frame->whole.data = inside(output->out, place * element, bytes_of(frame->whole) * element);
    bool fits = frame->inner.height && frame->top + frame->inner.height <= frame->whole.height;
    fits &= frame->inner.width && frame->left + frame->inner.width <= frame->whole.width;
    fits &= 0 <= window[0] && window[0] < window[2] && window[2] <= (double)source->width;
    fits &= 0 <= window[1] && window[1] < window[3] && window[3] <= (double)source->height;
    return fits && frame->whole.data;
}

/* Widens a range of an axis to what a resize of `from` to `to` reads. */
static void cover(size_t *begin, size_t *end, size_t length, double from, double to, size_t count, int filter) {
    size_t margin = resize_margin(from, to, count, filter) + 1;
    size_t first = (size_t)from > margin ? (size_t)from - margin : 0, last = (size_t)to + margin;
    last = last < length ? last : length;
    *begin = first < *begin ? first : *begin;
    *end = last > *end ? last : *end;
}

/* Stored pixels of the other number of channels. */
static bool convert(Source *source, size_t channels, Bytes *scratch) {
    size_t count = source->height * source->width;
    uint8_t *out = room_in(scratch, count * channels);
    for (size_t x = 0; out && x < count; x++) {
        if (channels == 3) memset(out + 3 * x, source->data[x], 3);
        else out[x] = grey_of(source->data + 3 * x);
    }
    *source = (Source){out, source->height, source->width, channels, source->width * channels, 0, 0};
    return out;
}

/* The finalizer of splitmix64, on the element's number. */
INLINE size_t noise_place(uint64_t seed, uint64_t number) {
    uint64_t x = seed + 0x9E3779B97F4A7C15 * (number + 1);
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
    x = (x ^ x >> 27) * 0x94D049BB133111EB;
    return (x ^ x >> 31) % NOISE_VALUES;
}

static void erase(Image image, const double *step, const ImageOutput *output) {
    size_t top = side(step[1]), left = side(step[2]), bottom = side(step[3]), right = side(step[4]), number = 0;
    right = right < image.width ? right : image.width;
    const float *noise = step[5] < 0 ? NULL : output->noise;
    const float fill[] = {(float)step[FILL], (float)step[FILL + 1], (float)step[FILL + 2]};
    uint64_t seed = (uint64_t)bounded(step[5], 0, 0x1p53);
    float *floats = output->levels ? (void *)image.data : NULL;
    for (size_t y = top; y < bottom && y < image.height; y++) {
        size_t end = (y * image.width + right) * image.channels, channel = 0;
        for (size_t at = (y * image.width + left) * image.channels; at < end; at++) {
            float value = noise ? noise[noise_place(seed, number++)] : fill[channel];
            channel = channel + 1 < image.channels ? channel + 1 : 0;
            if (floats) floats[at] = value;
            else image.data[at] = (uint8_t)bounded(value, 0, 255);
        }
    }
}

static int kind_of(const double *step) { return (int)bounded(step[KIND], NOTHING, ERASE); }

/* A step that cannot work in place writes to the spare image, and the two change roles. */
static bool take_step(Image *image, const double *step, Bytes *scratches) {
    int kind = kind_of(step);
    if (kind != WARP && kind != SHARPNESS && kind != BLUR) {
        recolour(*image, kind, step[AMOUNT]);
        return true;
    }
    uint8_t *out = room_in(scratches + SPARE, bytes_of(*image));
    if (!out || (kind == BLUR && !room_in(scratches + TABLES, floats_to_blur(*image) * sizeof(float)))) return false;
    if (kind == WARP) warp(*image, step, out);
    if (kind == SHARPNESS) sharpen(*image, step[AMOUNT], out);
    if (kind == BLUR) blur(*image, step, (void *)scratches[TABLES].data, out);
    Bytes former = scratches[WORKING];
    scratches[WORKING] = scratches[SPARE];
    scratches[SPARE] = former;
    image->data = out;
    return true;
}

static bool render_frame(const Source *source, Frame frame, const ImageOutput *output, Bytes *scratches) {
    const double *steps_end = frame.steps + output->step_count * STEP_WORDS;
    bool is_direct = !output->levels;
    for (const double *step = frame.steps; step < steps_end; step += STEP_WORDS) {
        is_direct &= kind_of(step) == NOTHING || kind_of(step) == ERASE;
    }
    Image image = frame.whole;
    if (!is_direct && !(image.data = room_in(scratches + WORKING, bytes_of(image)))) return false;
    if (bytes_of(frame.inner) < bytes_of(image)) memset(image.data, 0, bytes_of(image));
    size_t stride = image.width * image.channels;
    frame.inner.data = image.data + frame.top * stride + frame.left * image.channels;
    if (!resize(source, frame.window, frame.flip, output->filter, frame.inner, stride, scratches + TABLES)) return false;
    for (const double *step = frame.steps; step < steps_end; step += STEP_WORDS) {
        if (!take_step(&image, step, scratches)) return false;
    }
    if (output->levels) normalize(image, output->levels, (void *)frame.whole.data);
    else if (!is_direct) memcpy(frame.whole.data, image.data, bytes_of(image));
    for (const double *step = frame.steps; step < steps_end; step += STEP_WORDS) {
        if (kind_of(step) == ERASE) erase(frame.whole, step, output);
    }
    return true;
}

static Outcome render_picture(Bytes data, const int64_t *picture, size_t number, size_t channels, size_t output_count,
                              const ImageOutput *outputs, Bytes *scratches, JpegDecoder **decoder, uint8_t *failed) {
    Bytes file = {inside(data, (uint64_t)picture[AT], (uint64_t)picture[BYTES]), (size_t)picture[BYTES]};
    size_t height = (size_t)picture[HEIGHT], width = (size_t)picture[WIDTH];
    size_t stored_channels = picture[SCALE] ? channels : (size_t)picture[CHANNELS];
    bool fits = file.data && height <= LONGEST_SIDE && width <= LONGEST_SIDE && picture[SCALE] <= 8;
    fits &= stored_channels == 1 || stored_channels == 3;
    if (!fits || (!picture[SCALE] && height * width * stored_channels != file.size)) return OUTSIDE;
    Source source = {file.data, height, width, stored_channels, width * stored_channels, 0, 0};

    Frame frame;
    Region region = {height, width, 0, 0};
    for (const ImageOutput *output = outputs; output < outputs + output_count; output++) {
        for (size_t crop = 0; crop < output->per_picture; crop++) {
            if (!take_frame(output, number * output->per_picture + crop, &source, channels, &frame)) return OUTSIDE;
            const double *window = frame.window;
            cover(&region.left, &region.right, width, window[0], window[2], frame.inner.width, output->filter);
            cover(&region.top, &region.bottom, height, window[1], window[3], frame.inner.height, output->filter);
        }
    }
    if (!region.right) return DONE;
    if (picture[SCALE] && !decode_jpeg(decoder, file, (unsigned)picture[SCALE], region, scratches + DECODED, &source)) {
        *failed = 1;
        return DONE;
    }
    if (source.channels != channels && !convert(&source, channels, scratches + DECODED)) return NO_MEMORY;
    for (const ImageOutput *output = outputs; output < outputs + output_count; output++) {
        for (size_t crop = 0; crop < output->per_picture; crop++) {
            take_frame(output, number * output->per_picture + crop, &source, channels, &frame);
            if (!render_frame(&source, frame, output, scratches)) return NO_MEMORY;
        }
    }
    return DONE;
}

Outcome render(Bytes data, size_t count, const int64_t *pictures, size_t channels, size_t output_count,
               const ImageOutput *outputs, uint64_t *cursor, uint8_t *failed) {
    Bytes scratches[SCRATCHES] = {{0}};
    JpegDecoder *decoder = NULL;
    Outcome outcome = DONE;
    for (uint64_t number; outcome == DONE && (number = __atomic_fetch_add(cursor, 1, __ATOMIC_RELAXED)) < count;) {
        const int64_t *picture = pictures + number * PICTURE_WORDS;
        if (picture[SCALE] < 0) continue;
        outcome = render_picture(data, picture, number, channels, output_count, outputs, scratches, &decoder, failed + number);
    }
    for (size_t i = 0; i < SCRATCHES; i++) free(scratches[i].data);
    close_jpeg(&decoder);
    return outcome;
}
