/* Runs the hash without Python, so that it can be tested on an emulated processor.
 *
 * It prints the instruction set. Then, for each offset and length on stdin, it prints three hashes of that range of a
 * file: taken in place, taken while copying, and taken of the copy.
 */
#include <inttypes.h>
#include <stdio.h>

#include "hash.h"

static _Alignas(64) uint8_t data[1 << 21], copy[1 << 21];

int main(int count, char **arguments) {
    FILE *file = count == 2 ? fopen(arguments[1], "rb") : NULL;
    if (!file || !fread(data, 1, sizeof data, file)) return 1;
    puts(use_instructions(NULL));
    for (size_t offset, size; scanf("%zu %zu", &offset, &size) == 2;) {
        uint8_t *out = copy + size % 61;
        uint64_t copied = copy_and_hash(out, data + offset, size, 0);
        printf("%" PRIu64 " %" PRIu64 " %" PRIu64 "\n", hash(data + offset, size, 0), copied, hash(out, size, 0));
    }
    return 0;
}
