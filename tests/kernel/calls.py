"""Random arguments for each of the kernel's functions, valid except for a few wrong checksums and invalid texts.

Each buffer is allocated alone and has no spare byte, so that ASan sees any access beyond it.
"""

import numpy as np
from xxhash import xxh3_64_intdigest

SIZES = [0, 1, 2, 3, 4, 7, 8, 9, 16, 17, 32, 64, 65, 129, 240, 241, 1024, 1025, 4097, 9000]
FILE_SIZE = 20_000


def _words(values):
    return np.array(values, np.uint64).view(np.int64)


def _noise(rng, size):
    return np.frombuffer(rng.randbytes(size), np.uint8).copy()


def _count(rng):
    return rng.choice([0, 1, 2, 5, 16, 17, 40])  # The loops take up to 16 rows at a time.


def _sizes(rng, count):
    return rng.choices(SIZES[: rng.randint(1, len(SIZES))], k=count)


def _ends(sizes):
    return np.cumsum([0, *sizes], dtype=np.int64)


def _place(rng, size, within):
    return rng.choice([0, within - size, rng.randint(0, within - size)])


def _ranges(rng):
    sizes = _sizes(rng, _count(rng))
    if sum(sizes) <= FILE_SIZE and rng.random() < 0.3:  # Neighbours, which the kernel joins.
        return _ends(sizes)[:-1].copy(), _words(sizes)
    return _words([_place(rng, size, FILE_SIZE) for size in sizes]), _words(sizes)


def _sources(rng, count):
    sources = [_noise(rng, FILE_SIZE).data for _ in range(rng.randint(1, 3))]
    return sources, _words([rng.randrange(len(sources)) for _ in range(count)])


def _checksum(rng, value, tie=0):
    return (xxh3_64_intdigest(value) + tie + (rng.random() < 0.02)) % 2**64


def locate(rng, _):
    bounds = _ends([*rng.choices([0, 1, 5, 2**33], k=_count(rng)), 1, *[0] * rng.randint(0, 1)])
    near = [n for bound in bounds.tolist() for n in (bound - 1, bound, bound + 2) if 0 <= n < bounds[-1]]
    numbers = _words(rng.choices(near, k=_count(rng)))
    tables, salts = (_words([rng.getrandbits(bits) for _ in bounds[1:]]) for bits in (40, 64))
    return numbers, bounds, tables, salts, rng.choice(SIZES), np.zeros((3, len(numbers)), np.int64)


def gather_heads(rng, _):
    count, size = _count(rng), rng.choice(SIZES)
    shards, offsets = [b""] * rng.choice([1, 3, 50]), []
    homes, ties = [rng.randrange(len(shards)) for _ in range(count)], [rng.getrandbits(64) for _ in range(count)]
    for home, tie in zip(homes, ties, strict=True):
        shards[home] += bytes(rng.randint(0, 3))
        offsets.append(len(shards[home]))
        shards[home] += (head := rng.randbytes(size)) + _checksum(rng, head, tie).to_bytes(8, "little")
    lengths = [min(length, size) for length in _sizes(rng, rng.randint(0, 4))]
    parts = tuple((_place(rng, length, size), length, _noise(rng, count * length)) for length in lengths)
    sources = [np.frombuffer(shard, np.uint8).copy().data for shard in shards]
    return sources, _words(homes), _words(offsets), _words(ties) if rng.random() < 0.8 else None, size, parts


def measure(rng, _):
    count, unit, rank, slots = _count(rng), rng.choice([0, 1, 4]), rng.randint(0, 3), []
    for _ in range(count):
        axes = [rng.randint(0, 5) for _ in range(rank)]
        length = unit * int(np.prod(axes)) if unit else rng.choice(SIZES)
        slots.append([8 + _place(rng, length, FILE_SIZE), length, 0, length + (rng.random() < 0.02), *axes])
    homes, ends = _words([rng.randrange(3) for _ in range(count)]), FILE_SIZE + _words([8, 8, 7])
    return _words(slots).reshape(count, 4 + rank), homes, 8, ends, unit, np.zeros(count + 1, np.int64)


def gather_values(rng, _):
    sources, homes = _sources(rng, count := _count(rng))
    columns = []
    for _ in range(rng.choice([0, 1, 2, 12])):
        sizes, spare, slots = _sizes(rng, count), rng.randint(0, 3), []
        for home, size in zip(homes, sizes, strict=True):
            offset = _place(rng, size, FILE_SIZE)
            slots.append([offset, size, _checksum(rng, sources[home][offset : offset + size]), *[0] * spare])
        columns.append((_words(slots).reshape(count, 3 + spare), _ends(sizes), _noise(rng, sum(sizes))))
    return sources, homes, rng.random() < 0.8, tuple(columns)


def split(rng, _):
    texts = ["".join(rng.choices(rng.choice(["ab\0\x7f", "abcdefgé", "a猫😀"]), k=n)) for n in _sizes(rng, _count(rng))]
    values = [text.encode() + rng.choice([b"\x80", b"\xed\xa0\x80"]) * (rng.random() < 0.02) for text in texts]
    return np.frombuffer(b"".join(values), np.uint8).copy(), _ends(map(len, values)), rng.random() < 0.7


def pad(rng, _):
    width = rng.choice([1, 2, 4, 8])
    sizes, filler = [width * size for size in _sizes(rng, _count(rng))], rng.choice([bytes, rng.randbytes])(width)
    row_size = max(sizes, default=0) + width * rng.choice([0, 1, 5000])
    return _noise(rng, sum(sizes)), _ends(sizes), filler, np.full(len(sizes) * row_size, 7, np.uint8)


def feistel(rng, _):
    bits, count = _words([rng.randint(6, 63) for _ in range(rng.randint(1, 3))]), _count(rng)
    which = _words([rng.randrange(len(bits)) for _ in range(count)])
    keys = _words([rng.getrandbits(64) for _ in range(12 * len(bits))])
    return keys, bits, which, _words([rng.getrandbits(int(bits[network])) for network in which])


def count_up(rng, _):
    sizes, width = _sizes(rng, _count(rng)), rng.choice([4, 8])
    firsts = _words([rng.getrandbits(20) for _ in sizes])
    return _ends(sizes)[:-1].copy(), _words(sizes), firsts, rng.randint(0, 1), width, _noise(rng, width * sum(sizes))


def hash_ranges(rng, _):
    offsets, sizes = _ranges(rng)
    return _noise(rng, FILE_SIZE), offsets, sizes, np.zeros(len(sizes), np.uint64)


def build_heap(rng, _):
    count, columns = _count(rng), []
    for _ in range(rng.choice([0, 1, 2, 12])):
        sizes, slots = _sizes(rng, count), np.full((count, rng.randint(4, 6)), 7, np.int64)
        present = rng.choice([None, np.array([rng.random() < 0.7 for _ in sizes], bool)])
        columns.append((_noise(rng, sum(sizes)), _ends(sizes), present, rng.choice([1, 1, 2, 8, 64]), slots))
    room = sum(len(data) + count * (alignment - 1) for data, _, _, alignment, _ in columns)
    return count, tuple(columns), rng.choice([8, 13, 2**40 + 1]), _noise(rng, room)


def advise(rng, _):
    offsets, sizes = _ranges(rng)
    return *_sources(rng, len(sizes)), offsets, sizes


def advise_file(rng, descriptor):
    return descriptor, *_ranges(rng)


def read_ranges(rng, descriptor):
    offsets, sizes = _ranges(rng)
    return descriptor, offsets, sizes, _noise(rng, int(sizes.sum()))


def resize(rng, _):
    return tuple(_image(rng) for _ in range(rng.randint(1, 3)))


def _image(rng):
    shape, size = (rng.randint(1, 40), rng.randint(1, 40), rng.choice([1, 3])), (rng.randint(1, 40), rng.randint(1, 40))
    pixels, out = _noise(rng, int(np.prod(shape))), _noise(rng, size[0] * size[1] * shape[2])
    return pixels, shape, (0, 0, shape[1], shape[0]), rng.random() < 0.5, None, out, size
