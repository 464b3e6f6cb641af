/* The system calls that a batch needs one of for each record: advice on pages, and reads at an offset. */
#define _DEFAULT_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "loops.h"

enum {
    ADVICE_SIZE = 1 << 17,  /* Linux cuts each piece of advice to the device's read-ahead, which is at least this. */
    MOST_ADVISED = 1 << 26, /* Of one range. Its size may come from a slot that has not been checked yet. */
    MOST_READ = 1 << 30,    /* macOS refuses a read of 2 GiB. */
};

INLINE uint64_t at_most(uint64_t size, uint64_t most) { return size < most ? size : most; }

void advise(size_t count, const Sources *sources, const uint64_t *offsets, const uint64_t *sizes) {
    uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE), start = 0, end = 0;
    for (size_t row = 0; row <= count; row++) {
        uint64_t size = row < count ? at_most(sizes[row], MOST_ADVISED) : 0;
        uintptr_t next = row < count ? (uintptr_t)in_source(sources, row, offsets[row], size) : 0;
        if (row < count && (!next || !size)) continue;
        if (next < start || next > end + page) { /* Neighbours are advised as one range. */
            for (; start < end; start += ADVICE_SIZE) {
                madvise((void *)start, at_most(end - start, ADVICE_SIZE), MADV_WILLNEED);
            }
            start = end = next - next % page;
        }
        if (next + size > end) end = next + size;
    }
}

void advise_file(size_t count, int descriptor, const uint64_t *offsets, const uint64_t *sizes) {
#ifdef POSIX_FADV_WILLNEED
    for (size_t row = 0; row < count; row++) {
        uint64_t size = at_most(sizes[row], MOST_ADVISED);
        for (uint64_t at = 0; at < size; at += ADVICE_SIZE) {
            off_t piece = (off_t)at_most(size - at, ADVICE_SIZE);
            posix_fadvise(descriptor, (off_t)(offsets[row] + at), piece, POSIX_FADV_WILLNEED);
        }
    }
#else
    (void)count, (void)descriptor, (void)offsets, (void)sizes;
#endif
}

/* Sets `error` to the errno of a read that fails, or to -1 if the file ends too soon. */
bool read_ranges(size_t count, int descriptor, const uint64_t *offsets, const uint64_t *sizes, Bytes out, int *error) {
    for (size_t row = 0, end = 0; row < count;) {
        uint64_t offset = offsets[row];
        size_t start = end;
        do { /* Ranges that follow one another take one call. */
            uint64_t size = sizes[row];
            if (offsets[row] > INT64_MAX || !inside(out, end, size)) return false;
            end += size;
        } while (++row < count && offsets[row] == offset + (end - start));
        for (size_t at = start; at < end;) {
            ssize_t got = pread(descriptor, out.data + at, at_most(end - at, MOST_READ), (off_t)(offset + at - start));
            if (got > 0) {
                at += (size_t)got;
            } else if (got == 0 || errno != EINTR) {
                *error = got ? errno : -1;
                return true;
            }
        }
    }
    return true;
}
