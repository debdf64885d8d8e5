#!/usr/bin/env python3
"""Makes, restores, follows and deletes snapshots in a private SeaweedFS, on loopback only."""

import argparse
import filecmp
import importlib
import json
import os
import random
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

s3 = importlib.import_module("test-s3-files")

STORE = "s3://tables/some/prefix"


class Server:
    def __init__(self, stack: ExitStack, program: str, *flags: str) -> None:
        self.program = program
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        [port] = s3.free_ports(1)
        self.address = f"{s3.HOST}:{port}"
        s3.start(stack, [program, "serve", "--listen", self.address, *flags], self.folder)
        s3.wait_for("shardvec", lambda: s3.succeeds(port, "GET", "/health/live"))

    def attempt(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        command = [self.program, *arguments, "--url", self.address, "--json"]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True)

    def run(self, *arguments: str) -> str:
        done = self.attempt(*arguments)
        expect(done.returncode == 0, f"shardvec {' '.join(arguments)}: {done.stderr}")
        return done.stdout

    def refuses(self, reason: str, *arguments: str) -> str:
        message = self.attempt(*arguments).stderr
        expect(reason in message, f"shardvec {' '.join(arguments)} did not say {reason}: {message}")
        return message

    def add_rows(self, rows: int) -> None:
        values = bytearray(random.randbytes(rows * s3.DIM * 4))
        values[3::4] = b"\x3e" * (rows * s3.DIM)
        (self.folder / "rows").mkdir(exist_ok=True)
        (self.folder / "rows/emb_vector").write_bytes(values)
        (self.folder / "rows/key").write_bytes(random.randbytes(rows * 8))
        self.run("import", "t", "rows", "--merge")

    def expect_rows_of(self, other: "Server") -> None:
        files = [server.folder / "t.safetensors" for server in (self, other)]
        for server in (self, other):
            server.run("export", "t", "t.safetensors")
        expect(filecmp.cmp(files[0], files[1], shallow=False), "the rows differ")

    def wait_to_serve(self, snapshot: str) -> None:
        def serves() -> bool:
            return bool(json.loads(self.run("status"))["follow"]["snapshot"] == snapshot)

        s3.wait_for(f"serving {snapshot}", serves)


def expect(holds: bool, problem: str) -> None:
    if not holds:
        raise SystemExit(problem)


def check_chain(trainer: Server, copy: Server, follower: Server) -> None:
    # The first has several parts.
    for rows, name, base in [(50_000, "full", []), (100, "delta", ["--base", "full"])]:
        trainer.add_rows(rows)
        trainer.run("snapshot", "create", name, *base)
        follower.wait_to_serve(name)
        follower.expect_rows_of(trainer)
    copy.run("snapshot", "restore", "delta")
    copy.expect_rows_of(trainer)
    print("a snapshot and its delta were restored and followed, with the same keys and bits")

    copy.refuses("exists already", "snapshot", "create", "full")
    copy.refuses('base of "delta"', "snapshot", "delete", "full")
    for name in ("delta", "full"):
        copy.run("snapshot", "delete", name)
    copy.refuses("no snapshot", "snapshot", "restore", "full", "--replace")
    listed = json.loads(trainer.run("snapshot", "list"))
    expect(listed["snapshots"] == listed["unusable"] == [], f"files are left: {listed}")
    print("they were deleted, the base last")


def check_race(servers: list[Server]) -> None:
    for _ in range(3):
        with ThreadPoolExecutor() as pool:
            done = list(pool.map(lambda it: it.attempt("snapshot", "create", "race"), servers))
        expect(sum(it.returncode == 0 for it in done) == 1, f"not one winner: {done}")
        servers[0].run("snapshot", "restore", "race", "--replace")
        servers[0].run("snapshot", "delete", "race")
    print("of two servers that made one name, one succeeded")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shardvec", default="target/debug/shardvec", type=os.path.abspath)
    parser.add_argument("--weed", default="weed", help="the SeaweedFS program")
    options = parser.parse_args()
    kept = {name: os.environ[name] for name in ("PATH", "TMPDIR") if name in os.environ}
    os.environ.clear()
    os.environ.update(kept)
    random.seed(0)

    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        port = s3.start_store(stack, options.weed, scratch)
        # With static keys, the servers never ask a cloud's metadata service for any.
        os.environ["AWS_ENDPOINT_URL"] = f"http://{s3.HOST}:{port}"
        os.environ["AWS_ACCESS_KEY_ID"] = s3.KEYS["accessKey"]
        os.environ["AWS_SECRET_ACCESS_KEY"] = s3.KEYS["secretKey"]
        trainer = Server(stack, options.shardvec, "--snapshot-store", STORE)
        copy = Server(stack, options.shardvec, "--snapshot-store", STORE, "--shards", "5")
        check_chain(trainer, copy, Server(stack, options.shardvec, "--follow", STORE))
        check_race([trainer, copy])

        astray = Server(stack, options.shardvec, "--snapshot-store", "s3://absent")
        astray.refuses("NoSuchBucket", "snapshot", "list")
        os.environ["AWS_SECRET_ACCESS_KEY"] = "mistyped"
        stranger = Server(stack, options.shardvec, "--snapshot-store", STORE)
        message = stranger.refuses("SignatureDoesNotMatch", "snapshot", "create", "s")
        expect("mistyped" not in message, f"the secret is in {message}")
        print("a missing bucket and a wrong key are named")


if __name__ == "__main__":
    main()
