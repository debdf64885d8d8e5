"""Lookups of 1,024 ids on a quarter of --rows, with one thing changed in each case."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from .load import Flags, fill
from .lookup import memory, race
from .results import Figure
from .rig import Rig
from .servers import both


@dataclass(frozen=True)
class Shape:
    table: Flags = field(default_factory=dict)
    work: Flags = field(default_factory=dict)
    # Keeps a table of wide rows no larger than the headline's.
    row_share: float = 1.0


SHAPES = {
    "plain": Shape(),
    "small": Shape(row_share=0.01),
    "zipf": Shape(work={"zipf": 1.05}),
    "missing": Shape(work={"missing": 0.9}),
    **{f"dim-{dim}": Shape({"dim": dim}) for dim in (1, 10, 16, 128)},
    "dim-768": Shape({"dim": 768}, row_share=0.25),
    # Redis returns these as they are stored. shardvec does too for 16-bit floats, and widens the
    # quantised types to f32.
    **{dtype: Shape({"dtype": dtype}, {"reply_dtype": dtype}) for dtype in ("f16", "bf16")},
    **{dtype: Shape({"dtype": dtype}) for dtype in ("int8", "int4")},
    "int8-bags": Shape({"dtype": "int8"}, {"bag_size": 16}),
    "strings": Shape({"keys": "string"}),
    "frame": Shape(work={"encoding": "frame"}),
    "json": Shape(work={"encoding": "json"}),
}
CASES = list(SHAPES)


def run(rig: Rig, cases: list[str]) -> Iterator[Figure]:
    for case in cases:
        shape = SHAPES[case]
        rows = max(1, int(rig.quarter_rows * shape.row_share))
        table = shape.table | {"rows": rows}
        with both(rig) as (ours, theirs):
            fill(ours, table)
            fill(theirs, table)
            yield from race(f"shapes:{case}", ours, theirs, table | shape.work)
            if shape.table:
                yield memory(f"shapes:{case}", ours, theirs, rows)
