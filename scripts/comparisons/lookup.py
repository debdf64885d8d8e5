"""Lookups against MGET, on --rows rows of 64 f32 with uniformly drawn ids, and memory a row."""

from collections.abc import Iterator
from functools import partial

from .load import Flags, fill, throughput, warm_up
from .results import Better, Figure, Metric, alternate
from .rig import Rig
from .servers import Redis, Shardvec, both

WORK: dict[str, Flags] = {
    "batch-1": {"batch": 1},
    "batch-64": {"batch": 64},
    "batch-1024": {"batch": 1024},
    "bags-16": {"batch": 1024, "bag_size": 16},
}
CASES = [*WORK, "memory"]

BYTES_A_ROW = Metric("resident bytes a row", Better.LOWER)
# Redis has one encoding, and returns rows as they are stored.
SHARDVEC_ONLY = {"encoding", "reply_dtype"}


def run(rig: Rig, cases: list[str]) -> Iterator[Figure]:
    table: Flags = {"rows": rig.rows}
    with both(rig) as (ours, theirs):
        fill(ours, table)
        fill(theirs, table)
        for case in cases:
            if case == "memory":
                yield memory("lookup:memory", ours, theirs, rig.rows)
            else:
                yield from race(f"lookup:{case}", ours, theirs, table | WORK[case])


def race(case: str, ours: Shardvec, theirs: Redis, flags: Flags) -> Iterator[Figure]:
    their_flags = {name: value for name, value in flags.items() if name not in SHARDVEC_ONLY}
    warm_up(ours, flags)
    warm_up(theirs, their_flags)
    measures = partial(throughput, ours, flags), partial(throughput, theirs, their_flags)
    return alternate(case, ours.rig.rounds, *measures)


def memory(case: str, ours: Shardvec, theirs: Redis, rows: int) -> Figure:
    """The whole process counts, not only what the rows added."""
    return Figure(case, BYTES_A_ROW, [ours.memory_bytes() / rows], [theirs.memory_bytes() / rows])
