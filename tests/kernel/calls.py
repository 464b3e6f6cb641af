"""Random arguments for each of the kernel's functions, valid except for a few wrong checksums and invalid texts.

Each buffer is allocated alone and has no spare byte, so that ASan sees any access beyond it.
"""

import numpy as np
from xxhash import xxh3_64_intdigest

from shardfmt.kernel import twin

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
    tables, salts, sizes = (_words([rng.getrandbits(bits) for _ in bounds[1:]]) for bits in (40, 64, 12))
    return numbers, bounds, tables, salts, sizes, np.zeros((3, len(numbers)), np.int64)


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
    if size > 240 and rng.random() < 0.5:  # An array with a few bytes on either side.
        before, after = rng.choices([0, 1, 8, 32], k=2)
        ranges = [(0, before), (before, size - before - after), (size - after, after)]
        parts = tuple((offset, length, _noise(rng, count * length)) for offset, length in ranges)
    sources = [np.frombuffer(shard, np.uint8).copy().data for shard in shards]
    return sources, _words(homes), _words(offsets), _words(ties) if rng.random() < 0.8 else None, size, parts


def _form(rng, head_size):
    """Any field can be given in any way, because its first 32 bytes lie inside the head."""

    def code():
        mask = 2 ** rng.choice([0, 1, 3, 7, 20, 33, 56, 64]) - 1
        step = rng.choice([1, 1, 1, 1000, rng.getrandbits(64)])
        return [rng.randint(0, 8 * (head_size - 32)), mask, step, rng.choice([0, 0, 16, 2**64 - 9, 2**24, 2**63])]

    nulls = [rng.randrange(head_size), rng.choice([0, 0, 1, 128])]
    nan = rng.choice([rng.randrange(9), 2**64 - 1])
    sign, divisor = rng.choice([0, 0, 0, 128]), rng.choice([0, 0, 0, 1, 100])
    return [rng.randrange(3), rng.choice([4, 8, 32]), *nulls, sign, divisor, nan, 77, *code(), *code()]


def gather_fields(rng, _):
    count, fields = rng.choice([0, 1, 2, 5, 64, 65, 150] * 9 + [2100]), rng.choice([1, 3, 20])
    head_sizes = rng.choices([32, 33, 61, 240, 241, 1025], k=rng.choice([1, 1, 2, 9]))
    forms = [_words([size, *(word for _ in range(fields) for word in _form(rng, size))]) for size in head_sizes]
    shards, ties = [rng.randrange(len(forms)) for _ in range(count)], [rng.getrandbits(64) for _ in range(count)]
    files, offsets = [b""] * len(forms), []
    for shard, tie in zip(shards, ties, strict=True):
        offsets.append(len(files[shard]))
        files[shard] += (head := rng.randbytes(head_sizes[shard])) + _checksum(rng, head, tie).to_bytes(8, "little")
    numbers = [twin.AS_IS, twin.AS_NARROWER]
    ways = {1: [*numbers, twin.IS_PRESENT, twin.CHECKSUM_FOLLOWS], 2: numbers, 32: [twin.AS_SLOT], 0: [twin.AS_BYTES]}
    ways |= {4: [*numbers, twin.AS_FLOAT, twin.AS_OTHER_FLOAT], 8: [twin.AS_IS, twin.AS_FLOAT, twin.AS_OTHER_FLOAT]}
    ways |= {19: [twin.AS_BYTES]}
    outputs = []
    for size in rng.choices(list(ways), k=rng.randint(0, 3)):
        hows = rng.choices(rng.choice([ways[size], [rng.choice(ways[size])]]), k=rng.choice([1, 1, 4, 11]))
        cells = _words([[rng.randrange(fields), how, rng.getrandbits(64)] for how in hows])
        outputs.append((cells, size, _noise(rng, count * len(hows) * size)))
    sources = [np.frombuffer(file, np.uint8).copy().data for file in files]
    where = _words(shards), _words([rng.getrandbits(40) for _ in shards]), _words([2**21] * len(forms))
    return (
        sources,
        _words(shards),
        _words(offsets),
        rng.choice([None, *[_words(ties)] * 4]),
        forms,
        *where,
        tuple(outputs),
    )


def number_texts(rng, _):
    pool = [bytes(rng.choices(b"ab", k=size)) for size in _sizes(rng, 30)]
    first, texts = (rng.choices(pool, k=_count(rng)) for _ in range(2))
    table = np.zeros(32, np.int64), np.zeros(sum(map(len, set(pool))), np.uint8), np.zeros(len(set(pool)) + 1, np.int64)
    count = twin.number_texts(b"".join(first), _ends(map(len, first)), None, *table, 0, True, np.zeros(len(first), int))
    present = rng.choice([None, np.array([rng.random() < 0.7 for _ in texts], bool)])
    data = np.frombuffer(b"".join(texts), np.uint8).copy()
    return data, _ends(map(len, texts)), present, *table, count, rng.random() < 0.7, np.zeros(len(texts), np.int64)


def natural_keys(rng, _):
    alphabet = rng.choice([b"0019aZ_ ", b"0123456789abcdef", b"09", b"0a" * 40 + b"\x1f\xc3"])
    texts = [bytes(rng.choices(alphabet, k=rng.choice([0, 1, 2, 8, 20, 31]))) for _ in range(_count(rng))]
    data = np.frombuffer(b"".join(texts), np.uint8).copy()
    out = np.zeros(2 * len(data) + 8, np.uint8)
    return data, _ends(map(len, texts)), out, np.zeros(len(texts) + 1, np.int64), np.zeros(len(texts), np.uint64)


def split_cells(rng, _):
    rows, width = _count(rng), rng.choice([1, 2, 9])
    cells = ["", "7", "abc", '""', '" q "', "a b", "é" * 8, "x" * 17, "y" * 300] * rng.choice([9, 400])
    cells += ['"', " a", "b ", ",", "\n"]
    text = "".join(",".join(rng.choices(cells, k=width)) + "\n" for _ in range(rows)).encode()
    out, offsets = np.zeros(len(text) + twin.CELL_SLACK * width, np.uint8), np.zeros((width, rows + 1), np.int32)
    lines = np.frombuffer(text, np.uint8).copy(), ord(","), rng.random() < 0.5, np.arange(256) == 32, width
    return *lines, out, np.zeros(width, np.int64), offsets


def count_byte(rng, _):
    text = bytes(rng.choices(b"a\n\xff", [rng.random(), 1, 0.1], k=rng.choice(SIZES)))
    return np.frombuffer(text, np.uint8).copy(), rng.choice(b"a\n\xff\0")


def parse_integers(rng, _):
    cells = [str(rng.choice([1, -1]) * rng.randrange(10 ** rng.randint(1, 18))) for _ in range(_count(rng))]
    if cells and rng.random() < 0.5:
        at = rng.randrange(len(cells))
        place = rng.randint(0, len(cells[at]))
        spoiled = cells[at][:place] + rng.choice("/:.-+ e0é\0") + cells[at][place:]
        cells[at] = rng.choice(["", "-", "-0", "00", "1" * 19, spoiled, spoiled, spoiled])
    cells = [cell.encode() for cell in cells]
    text = np.frombuffer(b"".join(cells), np.uint8).copy()
    return text, _ends(map(len, cells)).astype(np.int32), np.zeros(len(cells), np.int64)


def build_heads(rng, _):
    count = rng.choice([1, 2, 17, 128, 129, 300])
    sizes = [rng.choice([None, None, 0, 3, 8, 40]) for _ in range(rng.choice([0, 1, 2, 12]))]  # Of inline texts.
    columns = []
    offset = 0
    bit = 8 * sum(filter(None, sizes))
    for size in sizes:
        dtype = np.dtype(rng.choice("iu") + rng.choice("1248"))
        integers = _noise(rng, count * dtype.itemsize).view(dtype)
        lookup = texts = None
        if size is not None:
            integers = np.array([rng.randint(0, size) for _ in range(count)], dtype)
            texts = _noise(rng, sum(integers.tolist()))
        elif rng.random() < 0.4:
            lookup = _noise(rng, 8 * rng.randint(1, 100)).view(np.int64)
            integers = np.array([rng.randrange(len(lookup)) for _ in range(count)], dtype)
        present = rng.choice([None, np.array([rng.random() < 0.7 for _ in range(count)], bool)])
        code = bit, rng.choice([0, 1, 7, 8, 33, 56]), rng.choice([0, 5, -5, 2**63]), rng.choice([1, 1, 3, 2**40])
        columns.append(twin.CodeColumn(integers, dtype.kind == "i", lookup, present, *code, texts, offset, size or 0))
        bit += code[1]
        offset += size or 0
    return count, tuple(columns), _noise(rng, count * (bit // 8 + 8))


def permute(rng, _):
    size = rng.choice([1, 5, 64, 65, 1000, 2**20 + 1, 2**40 + 7, 2**62])
    positions = _words([rng.randrange(size) for _ in range(rng.choice([0, 1, 3, 40, 257]))])
    return _words([rng.getrandbits(64) for _ in range(12)]), size, positions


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
        follows = np.array([rng.random() < 0.5 and slot[0] + slot[1] + 8 <= FILE_SIZE for slot in slots], bool)
        flags = rng.choice([(), (None,), (follows,)])
        for home, slot, is_followed in zip(homes, slots, follows, strict=True):
            if is_followed and flags and flags[0] is follows:
                slot[2] = (int.from_bytes(sources[home][slot[0] + slot[1] :][:8], "little") - slot[2]) % 2**64
        columns.append((_words(slots).reshape(count, 3 + spare), _ends(sizes), _noise(rng, sum(sizes)), *flags))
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
