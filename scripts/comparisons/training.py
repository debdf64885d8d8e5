"""Durable pull and push of 1,024 rows of 64 with rowwise_adagrad, on a quarter of --rows. A row
that is pulled and pushed counts once. Redis has no optimizer, so shardvec runs alone."""

from collections.abc import Iterator
from functools import partial

from .load import Flags, throughput, warm_up
from .results import Figure, alternate
from .rig import Rig
from .servers import Shardvec

CASES = ["pull-push"]


def run(rig: Rig, cases: list[str]) -> Iterator[Figure]:
    flags: Flags = {"rows": rig.quarter_rows, "op": "train", "batch": 1024}
    with Shardvec(rig) as server:
        # The first run makes and fills the table.
        warm_up(server, flags)
        yield from alternate(f"training:{cases[0]}", rig.rounds, partial(throughput, server, flags))
