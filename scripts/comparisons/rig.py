"""The settings of a comparison."""

import os
from dataclasses import dataclass
from pathlib import Path


class Failure(Exception):
    """A comparison cannot go on. The message says why."""


@dataclass(frozen=True)
class Rig:
    shardvec: str
    redis_server: str
    serve_flags: list[str]
    scratch: Path
    server_cpu: int
    rows: int
    rounds: int
    seconds: float
    connections: int
    rate: float

    @property
    def quarter_rows(self) -> int:
        return self.rows // 4


def clean_environment() -> dict[str, str]:
    """Leaves out shardvec's variables, which could point a run at real data."""
    return {name: value for name, value in os.environ.items() if not name.startswith("SHARDVEC_")}
