"""From any n - r cells of a row to its written bytes. `cells` maps shares to their cells."""

import hashlib
import hmac

from reader import ciphers, field
from reader.crypto import hkdf, mask
from reader.errors import expect

RS, AES, CHACHA, SSMS, AONT_RS, CAONT_RS, SHAMIR, SECURE_RAID = range(8)


def reserve(coding):
    return 32 if coding.scheme in (AONT_RS, CAONT_RS) else 0


def cell_length(coding, row_length):
    stride = max(reserve(coding), 16 * -(-(row_length + reserve(coding)) // (16 * coding.k)))
    return stride + (16 if coding.cipher in ciphers.GCM else 0)


def undo_reed_solomon(coding, cells):
    def weights_of(i):
        return [int(i == j) if i < coding.k else field.inverse(i ^ j) for j in range(coding.k)]

    return field.solve(weights_of, cells)


def undo_shamir(coding, cells):
    return field.solve(lambda i: field.powers(i + 1, coding.k + coding.z), cells)[: coding.k]


def undo_secure_raid(coding, cells):
    first = [field.interpolate(cells, i) for i in range(coding.k + coding.z)]
    random = dict(enumerate(first[: coding.z]))
    return [field.xor(first[i], field.interpolate(random, i)) for i in range(coding.z, len(first))]


def open_package(coding, cells, mask_key_of):
    """Gives the pieces and H."""
    data_cells = undo_reed_solomon(coding, cells)
    package, size = b"".join(data_cells), len(data_cells[0])
    masked = package[:-32]
    hidden = field.xor(package[-32:], hashlib.sha256(masked).digest())
    pieces = field.xor(masked, mask(mask_key_of(hidden), len(masked)))
    return [pieces[j * size : (j + 1) * size] for j in range(coding.k)], hidden


def decode_convergent(coding, convergence_key, length, cells):
    def mask_key_of(hidden):
        keyed = coding.cipher != ciphers.NONE
        return hmac.digest(convergence_key, hidden, "sha256") if keyed else hidden

    parts, hidden = open_package(coding, cells, mask_key_of)
    padded = b"".join(parts)
    expect(hashlib.sha256(padded[:length]).digest() == hidden, "a chunk does not hash to H")
    return padded


def decode_encrypted(coding, keys, row, cells):
    cipher, key = coding.cipher, keys.stripe
    if coding.scheme == SSMS and cipher == ciphers.NONE:
        cipher, key = ciphers.AES_256_CTR, keys.split
    elif coding.scheme == SSMS:
        key = hkdf(keys.stripe, keys.split, "strewfs ssms")
    undo = {
        AONT_RS: lambda coding, cells: open_package(coding, cells, lambda hidden: hidden)[0],
        SHAMIR: undo_shamir,
        SECURE_RAID: undo_secure_raid,
    }.get(coding.scheme, undo_reed_solomon)
    return ciphers.decrypt(cipher, key, row, undo(coding, cells))


def decode_row(coding, keys, row, length, cells):
    if coding.scheme == CAONT_RS:
        padded = decode_convergent(coding, keys.convergence, length, cells)
    else:
        padded = decode_encrypted(coding, keys, row, cells)
    expect(not any(padded[length:]), "a row's padding is not zeros")
    return padded[:length]
