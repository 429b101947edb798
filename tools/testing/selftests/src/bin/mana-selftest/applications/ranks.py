# SPDX-License-Identifier: GPL-2.0
"""One rank of an MPI job that checks every byte. Its argument names the operation to run."""

import random
import sys

from mpi4py import MPI

WORLD = MPI.COMM_WORLD
RANK, RANKS = WORLD.rank, WORLD.size
# With the first half of the ranks on one adapter, this one is on the other.
PARTNER = (RANK + RANKS // 2) % RANKS


def noise(source, target, size):
    return random.Random(f"{source} {target} {size}").randbytes(size)


def point_to_point(size):
    received = bytearray(size)
    WORLD.Sendrecv(noise(RANK, PARTNER, size), PARTNER, recvbuf=received, source=PARTNER)
    assert received == noise(PARTNER, RANK, size)


def all_reduce(size):
    received, expected = bytearray(size), 0
    WORLD.Allreduce([noise(RANK, None, size), MPI.BYTE], [received, MPI.BYTE], MPI.BXOR)
    for rank in range(RANKS):
        expected ^= int.from_bytes(noise(rank, None, size))
    assert received == expected.to_bytes(size)


def all_to_all(size):
    received = bytearray(RANKS * size)
    WORLD.Alltoall(b"".join(noise(RANK, rank, size) for rank in range(RANKS)), received)
    assert received == b"".join(noise(rank, RANK, size) for rank in range(RANKS))


def one_sided(size):
    memory, fetched = bytearray(size), bytearray(size)
    window = MPI.Win.Create(memory, comm=WORLD)
    sent = noise(RANK, PARTNER, size)
    window.Fence()
    window.Put(sent, PARTNER)
    window.Fence()
    window.Get(fetched, PARTNER)
    window.Fence()
    window.Free()
    assert memory == noise(PARTNER, RANK, size) and fetched == sent


for length in (1, 5000, 1 << 20):
    globals()[sys.argv[1]](length)
print(f"{sys.argv[1]} is right on rank {RANK}")
