"""Makes inputs that are valid in unusual ways, and then damages them."""

import struct

from support.tfrecords import field, varint

KEYS = ["a", "b", "", "id", "eight888", "nine99999", "image/object/bbox/xmin", "image/object/bbox/ymin", "é" * 20]
KEYS += ["k" * 59, "k" * 60, "k" * 130]
ODD_BYTES = [0, 1, 8, 0x0A, 0x0B, 0x0C, 0x0D, 0x12, 0x1A, 0x7F, 0x80, 0xFF]
ODD_VALUES = [None, True, -1, 0, 1, 2, 7, 2**31, 2**62, 2**63, 2**64, 10**30, 1.5, float("nan"), "", "x", [], {}, [[]]]


def integer(rng):
    return rng.getrandbits(rng.choice([1, 7, 8, 14, 21, 28, 29, 35, 56, 57, 63, 64]))


def unknown(rng, chance):
    if rng.random() >= chance:
        return b""
    number = rng.choice([4, 15, 16, 1000]) << 3
    return rng.choice(
        [
            varint(number) + varint(integer(rng)),
            varint(number | 1) + bytes(8),
            varint(number | 2) + b"\x02ab",
            varint(number | 3) + b"\x08\x01" + varint(number | 4),
            varint(number | 5) + bytes(4),
        ]
    )


def value_list(rng, kind, count, odd):
    """The values in packed runs, or one by one, or both."""
    if kind == 1:
        return b"".join(field(1, rng.randbytes(rng.choice([0, 1, 3, 200]))) + unknown(rng, odd) for _ in range(count))
    bits = rng.choice([7, 16, 28, None])
    make = {
        2: lambda: struct.pack("<f", rng.gauss(0, 9)),
        3: lambda: varint(rng.getrandbits(bits or 1) or integer(rng)),
    }
    values, stored = [make[kind]() for _ in range(count)], b""
    while values:
        size = rng.randint(1, len(values)) if rng.random() < odd else len(values)
        run, values = values[:size], values[size:]
        unpacked = b"".join((b"\x0d" if kind == 2 else b"\x08") + value for value in run)
        stored += (unpacked if rng.random() < odd else field(1, b"".join(run))) + unknown(rng, odd)
    return stored


def feature(rng, kind, most, odd):
    if rng.random() < odd:
        return b""
    replaced = field(kind % 3 + 1, value_list(rng, kind % 3 + 1, 2, odd)) if rng.random() < odd else b""
    parts = 2 if rng.random() < odd else 1
    lists = [field(kind, value_list(rng, kind, rng.randint(most == 1 and not odd, most), odd)) for _ in range(parts)]
    return replaced + unknown(rng, odd) + b"".join(lists)


def entry(rng, key, make_value, odd):
    parts = [field(1, key.encode()), field(2, make_value())]
    if rng.random() < odd:
        parts = rng.choice([parts[::-1], parts[:1], [*parts, field(2, make_value())], [field(1, b"other"), *parts]])
    return field(1, b"".join(parts))


def payloads(rng, sequences):
    """The records of one file: the same features in each, give or take."""
    odd = rng.choice([0, 0, 0.03, 0.2])
    traits = {key: (rng.randint(1, 3), rng.choice([1, 1, 1, 3, 70])) for key in rng.sample(KEYS, rng.randint(1, 6))}
    shuffled = rng.random() < 0.5

    def one_map(number):
        keys = [key for key in traits for _ in range(rng.randint(0, 2) if rng.random() < odd else 1)]
        entries = []
        for key in rng.sample(keys, len(keys)) if shuffled else keys:

            def make_value(kind_and_most=traits[key]):
                if number == 1:
                    return feature(rng, *kind_and_most, odd)
                return b"".join(field(1, feature(rng, *kind_and_most, odd)) for _ in range(rng.randint(0, 3)))

            entries.append(entry(rng, key, make_value, odd) + unknown(rng, odd))
        cut = rng.randint(0, len(entries)) if rng.random() < odd else 0
        return b"".join(field(number, b"".join(part)) for part in [entries[:cut], entries[cut:]][not cut :])

    maps = [1, 2] if sequences else [1]
    return [b"".join(one_map(number) + unknown(rng, odd) for number in maps) for _ in range(rng.choice([1, 4, 9, 60]))]


def mutate(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 5])):
        at, size, how = rng.randrange(len(data) + 1), rng.choice([1, 1, 2, 8, 40]), rng.randrange(9)
        if how < 2 and at < len(data):
            data[at] ^= 1 << rng.randrange(8)
        elif how == 2 and at < len(data):
            data[at] = (data[at] + rng.choice([-1, 1])) % 256
        elif how in (3, 4):
            data[at : at + size] = bytes([rng.choice(ODD_BYTES)]) * size
        elif how == 5:
            del data[at : at + size]
        elif how == 6:
            data[at:at] = rng.choice([rng.randbytes(size), varint(integer(rng)), data[at // 2 : at]])
        elif how == 7:
            del data[at:]
    return bytes(data)


def mutate_json(rng, value):
    """Changes, drops or doubles one thing at some depth."""
    if not isinstance(value, dict | list) or not value or rng.random() < 0.03:
        return (
            value + rng.choice([-1, 1, value]) if type(value) is int and rng.random() < 0.5 else rng.choice(ODD_VALUES)
        )
    value = value.copy()
    key = rng.choice(list(value)) if isinstance(value, dict) else rng.randrange(len(value))
    if rng.random() < 0.08:
        del value[key]
    elif isinstance(value, list) and rng.random() < 0.08:
        value.append(value[key])
    else:
        value[key] = mutate_json(rng, value[key])
    return value


def compressible(rng, size):
    """Noise, rare bytes that get long codes, and repeats from near and far."""
    content = bytearray()
    while len(content) < size:
        length, back = rng.choice([3, 17, 258, 900]), rng.choice([1, 2, 3, 7, 15, 16, 17, 300, 20_000, 32_500])
        if rng.random() < 0.6 and back <= len(content):
            content += (content[-back:][:length] * (length // back + 1))[:length]
        else:
            content += rng.choice([rng.randbytes(length), bytes(int(rng.expovariate(0.5)) % 256 for _ in range(40))])
    return bytes(content[:size])
