"""The types of "Notation". A type is a function that takes its value from a stream."""

import io
from types import SimpleNamespace

from reader.errors import expect


def decode(kind, data):
    stream = io.BytesIO(data)
    value = kind(stream)
    expect(stream.tell() == len(data), f"bytes are left after {value}")
    return value


def raw(size):
    def take(stream):
        data = stream.read(size)
        expect(len(data) == size, "a structure ends early")
        return data

    return take


def uint(stream):
    value = 0
    for shift in range(0, 64, 7):
        (byte,) = raw(1)(stream)
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            break
    expect(byte < 0x80 and value < 1 << 64, "a uint has more than 64 bits")
    return value


def boolean(stream):
    value = uint(stream)
    expect(value <= 1, f"a bool is {value}")
    return bool(value)


def signed(stream):
    value = uint(stream)
    return ~(value >> 1) if value & 1 else value >> 1


def string(stream):
    return raw(uint(stream))(stream)


def time_ns(stream):
    return signed(stream) * 10**9 + uint(stream)


def list_of(kind):
    return lambda stream: [kind(stream) for _ in range(uint(stream))]


def trailing(kind, default=0):
    """A last field that older structures end before."""
    return lambda stream: kind(stream) if stream.tell() < len(stream.getbuffer()) else default


def tuple_of(*kinds):
    return lambda stream: tuple(kind(stream) for kind in kinds)


def structure(**fields):
    return lambda stream: SimpleNamespace(**{name: kind(stream) for name, kind in fields.items()})


def sized(kind):
    return lambda stream: decode(kind, string(stream))


def be32(value):
    return value.to_bytes(4, "big")


def be64(value):
    return value.to_bytes(8, "big")


def encode_uint(value):
    return (
        bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + encode_uint(value >> 7)
    )


def encode_string(data):
    return encode_uint(len(data)) + data
