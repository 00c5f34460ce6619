"""The Philox generator and the addresses of its draws."""

import numpy as np
import pytest

from riskmc.jit.linker import compile_function
from riskmc.numerics.philox import generate_bits, philox4x32

KNOWN_ANSWER_VECTORS = [  # Random123's kat_vectors, for philox4x32 with 10 rounds.
    ([0] * 4, [0] * 2, [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
    ([0xFFFFFFFF] * 4, [0xFFFFFFFF] * 2, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
    (
        [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344],
        [0xA4093822, 0x299F31D0],
        [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
    ),
]


@pytest.mark.parametrize(("counter", "key", "expected"), KNOWN_ANSWER_VECTORS)
def test_philox_matches_the_known_answer_vectors(counter, key, expected):
    low, high = compile_function(philox4x32)(*map(np.uint64, counter + key))
    assert [low & 0xFFFFFFFF, low >> 32, high & 0xFFFFFFFF, high >> 32] == expected


def test_generate_bits_depends_on_every_part_of_the_address():
    compiled = compile_function(generate_bits)
    addresses = [(1, 1, 1, 1), (1 + 2**40, 1, 1, 1), (1, 1 + 2**40, 1, 1), (1, 1, 2, 1), (1, 1, 1, 257)]
    assert len({compiled(*address) for address in addresses}) == len(addresses)
