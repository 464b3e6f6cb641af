"""The pseudocode of spec/order.md, written line for line and with no thought of speed."""

import functools
import math
import struct

from xxhash import xxh3_64_intdigest


def key(purpose, *numbers):
    return xxh3_64_intdigest(purpose.encode() + b"\0" + b"".join(struct.pack("<Q", n) for n in numbers))


def mix(x):
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
    return x ^ x >> 31


def subkey(key, i):
    return mix((key + (i + 1) * 0x9E3779B97F4A7C15) % 2**64)


def permute(n, key, p):
    bits = max(6, (n - 1).bit_length())
    a = bits // 2
    b = bits - a
    while True:
        high, low = p >> b, p % 2**b
        for i in range(0, 12, 2):
            high = (high + mix(low ^ subkey(key, i))) % 2**a
            low = (low + mix(high ^ subkey(key, i + 1))) % 2**b
        if (p := high * 2**b + low) < n:
            return p


def point(k, j):
    run = range(j - j % 64, j - j % 64 + 64) if j >= 64 else range(2 ** j.bit_length() // 2, 2 ** j.bit_length())
    i, value = run[0] + sum(mix(h ^ subkey(k, 17)) < mix(j ^ subkey(k, 17)) for h in run), 0
    for d in range(16):
        value = value * 2 + (i >> d ^ mix(i % 2**d ^ subkey(k, d))) % 2
    return value * 2**37 + (mix(i ^ subkey(k, 16)) >> 27)


def key_point(text, seed):
    return mix(xxh3_64_intdigest(text) ^ key("split by key", seed)) >> 11


def quotas(weights, r):
    def weight(leaves):
        return (
            leaves[0] if len(leaves) == 1 else weight(leaves[: len(leaves) // 2]) + weight(leaves[len(leaves) // 2 :])
        )

    def share(leaves, c):
        if len(leaves) == 1:
            return [c]
        left, right = leaves[: len(leaves) // 2], leaves[len(leaves) // 2 :]
        f = min(2**32 - 1, max(1, math.floor(weight(left) / weight(leaves) * 2**32 + 0.5))) if any(right) else 2**32
        first = (c * f + 2**31) // 2**32
        return share(left, first) + share(right, c - first)

    spare = 2 ** (len(weights) - 1).bit_length() - len(weights)
    return share([w / max(weights) for w in weights] + [0] * spare, 1024 * r)[: len(weights)]


@functools.lru_cache(64)
def run(weights, seed, r, lane):
    k = subkey(subkey(key("mixture", seed), r), lane)
    counts = [after - before for before, after in zip(quotas(weights, r), quotas(weights, r + 1), strict=True)]
    entries = [(g, i, m) for g, m in enumerate(counts) for i in range(m)]
    ordered = sorted(((i * 2**20 + (subkey(k, x) >> 44)) // m, x, g) for x, (g, i, m) in enumerate(entries))
    return [ordered[(s + subkey(k, 1024)) % 1024][2] for s in range(1024)]


def draw(blocks, weights, seed, shuffle, lanes, d):
    """The name of the group, and the record's number in it. `blocks` has the sizes of each group's blocks."""
    names = sorted(name for name in weights if weights[name])
    shares, (turn, lane) = tuple(weights[name] for name in names), divmod(d, lanes)
    groups = run(shares, seed, turn // 1024, lane)
    g = groups[turn % 1024]
    sizes, c = blocks[names[g]], quotas(shares, turn // 1024)[g] + groups[: turn % 1024].count(g)
    a, o = divmod(c * lanes + lane, n := sum(sizes))
    group_key = key("group", seed, xxh3_64_intdigest(names[g].encode()))
    pass_key = subkey(group_key, a)
    if shuffle != "blocks":
        return names[g], permute(n, pass_key, o) if shuffle else o
    order = [permute(len(sizes), group_key, i) for i in range(len(sizes))]
    row = [(b, sum(sizes[:b]) + i) for b in order for i in range(sizes[b])]
    lengths = [sum(j % lanes == each for j in range(a * n, a * n + n)) for each in range(lanes)]
    ours, records = row[sum(lengths[:lane]) :][: lengths[lane]], []
    for k, b in sorted({(subkey(pass_key, b * lanes + lane), b) for b, _ in ours}):
        piece = [record for block, record in ours if block == b]
        records += [piece[permute(len(piece), k, i)] for i in range(len(piece))]
    return names[g], records[o // lanes]


def pool(records, length_of, step, lanes, k):
    full, result = len(records) // step, list(records)
    buckets = sorted(range(full), key=lambda number: subkey(k, number))
    for lane in range(lanes):
        ours = range(lane, len(records), lanes)
        inside, rest = [p for p in ours if p < full * step], [p for p in ours if p >= full * step]
        for places, taken in ((sorted(inside, key=lambda p: buckets[p // step]), inside), (rest, rest)):
            for place, p in zip(places, sorted(taken, key=lambda p: length_of(records[p])), strict=True):
                result[place] = records[p]
    return result


def rows(documents, length, eos=None, whole=False):
    """Each row as a list of its segments."""
    documents = [[*d, eos] if eos is not None and d[-1:] != [eos] else d for d in documents]
    found = []
    if not whole:
        tokens = [(number, token) for number, document in enumerate(documents) for token in document]
        for start in range(0, len(tokens) - length + 1, length):
            row = tokens[start : start + length]
            found.append([[token for n, token in row if n == number] for number in dict(row)])
        return found
    for first in range(0, len(documents), size := max(4096, length)):
        pieces = [
            d[start : start + length] for d in documents[first : first + size] for start in range(0, len(d), length)
        ]
        packed, rooms = [], []
        for piece in sorted(pieces, key=lambda piece: -len(piece)):
            _, best = min(((room, n) for n, room in enumerate(rooms) if room >= len(piece)), default=(0, len(rooms)))
            if best == len(rooms):
                packed.append([])
                rooms.append(length)
            packed[best].append(piece)
            rooms[best] -= len(piece)
        found += packed
    return found


def budget_cut(records, cost_of, budget, batch_size, ranks, k):
    """The steps, and what is left over."""
    waiting, steps = sorted(records, key=lambda record: -cost_of(record)), []
    while len(waiting) >= ranks:
        fit = math.floor(budget / cost_of(waiting[0])) if cost_of(waiting[0]) > 0 else batch_size
        size = min(fit, batch_size, len(waiting) // ranks) * ranks
        steps.append(waiting[:size])
        waiting = waiting[size:]
    shuffled = max(0, len(steps) - bool(waiting))
    return [steps[i] for i in sorted(range(shuffled), key=lambda i: subkey(k, i))] + steps[shuffled:], waiting


def budget_steps(records, cost_of, budget, batch_size, ranks, seed, epoch, drop_last=False):
    """Those of a whole epoch, each with the records of all ranks. `None` if the loader must refuse."""
    size, end = ranks * min(512 * batch_size, max(4096, 2**20 // ranks)), len(records) - len(records) % ranks
    steps, left = [], list(records) * (not drop_last)
    for start in range(0, end, size):
        stop = start + size if start + size < end else end if drop_last else len(records)
        some, left = budget_cut(
            records[start:stop], cost_of, budget, batch_size, ranks, key("budget", seed, epoch, start)
        )
        steps += some
    if not left:
        return steps
    for kept in (0, -ranks) if steps else ():
        last = steps[-1][kept:] + left
        most = -(-len(last) // ranks)
        if most <= batch_size and (max(map(cost_of, last)) <= 0 or most <= budget / max(map(cost_of, last))):
            return [step for step in (*steps[:-1], steps[-1][:kept], last) if step]
    return None
