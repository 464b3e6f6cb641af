/* Everyday JPEGs, through the libjpeg-turbo that Pillow has loaded. Pillow itself takes the GIL for each image, and
 * cannot leave out the rows and columns around a crop.
 *
 * Nothing is linked, so the two structs are declared here as far as they are used. They are part of the library's
 * binary interface, and the library refuses a caller who has another version or size in mind. Whatever is declined
 * here, for any reason, is decoded by Pillow.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <setjmp.h>
#include <stdlib.h>

#include "pixels.h"

typedef struct Decoder Decoder;

typedef struct {
    void (*fail)(Decoder *);
    void (*report)(Decoder *, int level); /* A negative level is a warning about damage. */
    uint64_t unused[62];
    jmp_buf way_out; /* Ours. */
} Errors;

struct Decoder {
    Errors *errors;
    uint8_t unused_a[56];
    int colours;
    unsigned scale_numerator, scale_denominator;
    uint8_t unused_b[60];
    unsigned width, height; /* These and the channels are of the output. */
    int unused_c, channels;
    uint8_t unused_d[48];
    void *tables[12]; /* For quantization, and the two kinds of Huffman code. */
    uint64_t unused_e[91];
};

/* Making a decoder asks the processor for its features, which in a virtual machine takes as long as a small file. */
struct JpegDecoder {
    Decoder decoder;
    Errors errors;
    size_t uses;
};

/* The tables of each file stay until the decoder is destroyed, in a list that it walks for every new one. */
enum { MOST_USES = 32 };

enum { GREY = 1, RGB = 2 };

static struct {
    void (*default_errors)(Errors *);
    void (*create)(Decoder *, int version, size_t size);
    void (*read_from)(Decoder *, const uint8_t *, unsigned long size);
    int (*read_header)(Decoder *, int needs_image);
    int (*start)(Decoder *);
    void (*crop)(Decoder *, unsigned *left, unsigned *width);
    unsigned (*skip)(Decoder *, unsigned rows);
    unsigned (*read)(Decoder *, uint8_t **rows, unsigned count);
    void (*abort)(Decoder *);
    void (*destroy)(Decoder *);
} library;

static const char *const NAMES[] = {
    "jpeg_std_error",     "jpeg_CreateDecompress", "jpeg_mem_src",        "jpeg_read_header",      "jpeg_start_decompress",
    "jpeg_crop_scanline", "jpeg_skip_scanlines",   "jpeg_read_scanlines", "jpeg_abort_decompress", "jpeg_destroy_decompress",
};

typedef struct {
    int version;
    size_t decoder_size;
} Interface;

static const Interface INTERFACES[] = {{62, 632}, {80, 656}};
static const Interface *interface; /* Set last, and only if the library can be used. */

static void give_up(Decoder *decoder) { longjmp(decoder->errors->way_out, 1); }

static void give_up_at_a_warning(Decoder *decoder, int level) {
    if (level < 0) give_up(decoder);
}

void close_jpeg(JpegDecoder **kept) {
    if (*kept) library.destroy(&(*kept)->decoder);
    free(*kept);
    *kept = NULL;
}

/* Runs `work` on the decoder in `kept`, or on a new one. That stays there for the next file, unless anything failed. */
static bool with_decoder(const Interface *kind, JpegDecoder **kept, bool (*work)(Decoder *, void *), void *task) {
    if (!*kept && !(*kept = calloc(1, sizeof **kept))) return false;
    JpegDecoder *own = *kept;
    volatile bool is_done = false;
    if (!setjmp(own->errors.way_out)) {
        if (!own->uses++) {
            library.default_errors(&own->errors);
            own->errors.fail = give_up;
            own->errors.report = give_up_at_a_warning;
            own->decoder.errors = &own->errors;
            library.create(&own->decoder, kind->version, kind->decoder_size);
        }
        is_done = !work || work(&own->decoder, task);
        library.abort(&own->decoder);
        memset(own->decoder.tables, 0, sizeof own->decoder.tables); /* Or a file that lacks a table would get this one's. */
    }
    if (!is_done || own->uses == MOST_USES) close_jpeg(kept);
    return is_done;
}

bool use_jpeg_library(const char *path) {
    enum { COUNT = sizeof NAMES / sizeof *NAMES };
    if (__atomic_load_n(&interface, __ATOMIC_ACQUIRE)) return true;
    void *handle = dlopen(path, RTLD_LAZY | RTLD_NOLOAD), *functions[COUNT];
    for (size_t i = 0; i < COUNT; i++) {
        if (!handle || !(functions[i] = dlsym(handle, NAMES[i]))) return false;
    }
    _Static_assert(sizeof library == sizeof functions, "each function has a name");
    memcpy(&library, functions, sizeof library);
    for (size_t i = 0; i < sizeof INTERFACES / sizeof *INTERFACES; i++) {
        JpegDecoder *trial = NULL;
        if (with_decoder(INTERFACES + i, &trial, NULL, NULL)) {
            close_jpeg(&trial);
            __atomic_store_n(&interface, INTERFACES + i, __ATOMIC_RELEASE);
            return true;
        }
    }
    return false;
}

static uint32_t number_at(const uint8_t *at, size_t size, bool is_little) {
    uint32_t number = 0;
    for (size_t i = 0; i < size; i++) number = number << 8 | at[is_little ? size - 1 - i : i];
    return number;
}

/* Whether the metadata in an APP1 segment surely asks for no rotation. Pillow reads one from EXIF or from XMP. */
static bool leaves_upright(Bytes segment) {
    if (segment.size < 14 || memcmp(segment.data, "Exif\0\0", 6)) {
        const uint8_t *found = memmem(segment.data, segment.size, "tiff:Orientation", 16);
        const uint8_t *value = found ? inside(segment, (size_t)(found - segment.data) + 16, 3) : NULL;
        return !found || (value && (!memcmp(value, "=\"1", 3) || !memcmp(value, ">1<", 3)));
    }
    Bytes tiff = {segment.data + 6, segment.size - 6};
    bool is_little = tiff.data[0] == 'I';
    uint64_t start = number_at(tiff.data + 4, 4, is_little);
    if (!inside(tiff, start, 2)) return false;
    for (uint32_t i = 0, count = number_at(tiff.data + start, 2, is_little); i < count; i++) {
        const uint8_t *entry = inside(tiff, start + 2 + 12 * i, 12);
        if (!entry) return false;
        if (number_at(entry, 2, is_little) != 0x0112) continue;
        bool is_short = number_at(entry + 2, 2, is_little) == 3;
        if (!is_short || number_at(entry + 8, 2, is_little) > 1) return false;
    }
    return true;
}

/* Walks the segments up to the first scan. */
static bool read_size(Bytes file, bool exif, int64_t *size) {
    enum { BASELINE = 0xC0, PROGRESSIVE = 0xC2, SCAN = 0xDA, APP1 = 0xE1 };
    if (!inside(file, 0, 2) || file.data[0] != 0xFF || file.data[1] != 0xD8) return false;
    for (size_t at = 2; inside(file, at, 4) && file.data[at] == 0xFF;) {
        uint8_t marker = file.data[at + 1];
        size_t length = (size_t)number_at(file.data + at + 2, 2, false) - 2;
        Bytes segment = {inside(file, at + 4, length), length};
        if (!segment.data || marker < BASELINE || marker == 0xFF) return false;
        if (marker == SCAN) return size[0] && size[1];
        if (marker == APP1 && exif && !leaves_upright(segment)) return false;
        if (marker <= PROGRESSIVE) {
            if (length < 6 || segment.data[0] != 8 || (segment.data[5] != 1 && segment.data[5] != 3)) return false;
            size[0] = number_at(segment.data + 1, 2, false);
            size[1] = number_at(segment.data + 3, 2, false);
        }
        at += 4 + length;
    }
    return false;
}

bool jpeg_sizes(size_t count, Bytes data, const uint64_t *offsets, bool exif, int64_t *sizes) {
    bool has_library = __atomic_load_n(&interface, __ATOMIC_ACQUIRE);
    for (size_t row = 0; row < count; row++) {
        uint64_t length = offsets[row + 1] - offsets[row];
        Bytes file = {inside(data, offsets[row], length), length};
        if (!file.data) return false;
        int64_t size[2] = {0, 0};
        bool is_taken = has_library && read_size(file, exif, size);
        sizes[2 * row] = is_taken ? size[0] : 0;
        sizes[2 * row + 1] = is_taken ? size[1] : 0;
    }
    return true;
}

typedef struct {
    Bytes file, *scratch;
    unsigned scale;
    Region region;
    Source *source;
} Decoding;

static bool decode(Decoder *decoder, void *argument) {
    enum { ROWS = 16, COLOUR_MARGIN = 8 }; /* Colours are interpolated from neighbours, which a crop's edge lacks. */
    const Decoding *task = argument;
    Source *source = task->source;
    Region region = task->region;
    library.read_from(decoder, task->file.data, task->file.size);
    library.read_header(decoder, true);
    decoder->colours = source->channels == 3 ? RGB : GREY;
    decoder->scale_numerator = 1;
    decoder->scale_denominator = task->scale;
    library.start(decoder);
    bool is_as_said = decoder->height == source->height && decoder->width == source->width;
    if (!is_as_said || (size_t)decoder->channels != source->channels) return false;

    /* Only its end marker shows, without decoding it all, that a file was not cut short. */
    if (memcmp(task->file.data + task->file.size - 2, "\xFF\xD9", 2)) region.bottom = source->height;
    unsigned left = region.left > COLOUR_MARGIN ? (unsigned)region.left - COLOUR_MARGIN : 0;
    unsigned width = (region.right + COLOUR_MARGIN < source->width ? (unsigned)region.right + COLOUR_MARGIN : decoder->width) - left;
    library.crop(decoder, &left, &width); /* It moves `left` back to the start of a block. */
    size_t stride = width * source->channels, count = region.bottom - region.top;
    uint8_t *pixels = room_in(task->scratch, count * stride);
    if (!pixels || (region.top && library.skip(decoder, (unsigned)region.top) != region.top)) return false;
    for (size_t done = 0; done < count;) {
        uint8_t *rows[ROWS];
        unsigned wanted = count - done < ROWS ? (unsigned)(count - done) : ROWS;
        for (size_t row = 0; row < wanted; row++) rows[row] = pixels + (done + row) * stride;
        unsigned read = library.read(decoder, rows, wanted);
        if (!read) return false;
        done += read;
    }
    *source = (Source){pixels, source->height, source->width, source->channels, stride, region.top, left};
    return true;
}

bool decode_jpeg(JpegDecoder **kept, Bytes file, unsigned scale, Region region, Bytes *scratch, Source *source) {
    const Interface *kind = __atomic_load_n(&interface, __ATOMIC_ACQUIRE);
    Decoding task = {file, scratch, scale, region, source};
    return kind && with_decoder(kind, kept, decode, &task);
}
