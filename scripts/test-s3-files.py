#!/usr/bin/env python3
"""Exports to a real S3 server and imports back: a private SeaweedFS, on loopback only."""

import argparse
import filecmp
import http.client
import json
import os
import random
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

HOST = "127.0.0.1"
ROWS, DIM = 100_000, 128
KEYS = {"accessKey": "test", "secretKey": "test-secret"}


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]


def start(stack: ExitStack, command: list[str], folder: Path) -> None:
    output = subprocess.DEVNULL
    process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output)
    stack.callback(process.wait)
    stack.callback(process.kill)


def wait_for(what: str, check: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 120
    while not check():
        if time.monotonic() > deadline:
            raise SystemExit(f"{what} did not start")
        time.sleep(0.2)


def succeeds(port: int, method: str, path: str) -> bool:
    with suppress(OSError, http.client.HTTPException):
        connection = http.client.HTTPConnection(HOST, port, timeout=10)
        connection.request(method, path)
        return connection.getresponse().status in (200, 201, 403)
    return False


def start_store(stack: ExitStack, weed: str, folder: Path) -> int:
    """Returns the port of a store that has the bucket `tables`."""
    identity = {"name": "test", "credentials": [KEYS], "actions": ["Admin", "Read", "Write"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    parts = ("master", "volume", "filer", "s3")
    names = [f"{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    flags = [f"-ip={HOST}", f"-ip.bind={HOST}", "-master.telemetry=false", "-s3.port.iceberg=0"]
    flags += ["-dir=.", "-master.volumeSizeLimitMB=256", "-volume.max=32", "-s3.config=s3.json"]
    flags += [f"-{name}={port}" for name, port in ports.items()]
    start(stack, [weed, "server", "-s3", *flags], folder)
    wait_for("the filer", lambda: succeeds(ports["filer.port"], "POST", "/buckets/tables/"))
    wait_for("the store", lambda: succeeds(ports["s3.port"], "GET", "/"))
    return ports["s3.port"]


def check(run: Callable[..., str], folder: Path) -> None:
    # Large enough for many parts on the way up and for reading ahead on the way down.
    draw = random.Random(0)
    values = bytearray(draw.randbytes(ROWS * DIM * 4))
    values[3::4] = b"\x3e" * (ROWS * DIM)
    (folder / "source").mkdir()
    (folder / "source/key").write_bytes(draw.randbytes(ROWS * 8))
    (folder / "source/emb_vector").write_bytes(values)
    run("import", "source", "source")
    run("export", "source", "source.safetensors")

    files = ["a.npy", "a.safetensors", "a.parquet", "a b.jsonl"]
    for written, read in [*zip(files, files, strict=True), ("parts/part-0.parquet", "parts")]:
        run("export", "source", f"s3://tables/{written}")
        run("import", "copy", f"s3://tables/{read}", "--replace")
        run("export", "copy", "copy.safetensors")
        if not filecmp.cmp(folder / "source.safetensors", folder / "copy.safetensors", False):
            raise SystemExit(f"s3://tables/{read} came back changed")
        print(f"s3://tables/{read}: the same keys and bits")
    run("import", "copy", "s3://tables/absent.npy", "--replace", error="no such object")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shardvec", type=Path, default=Path("target/debug/shardvec"))
    parser.add_argument("--weed", default="weed", help="the SeaweedFS program")
    options = parser.parse_args()
    shardvec = str(options.shardvec.resolve())
    for name in [name for name in os.environ if name.startswith(("AWS_", "SHARDVEC_"))]:
        del os.environ[name]

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        store = start_store(stack, options.weed, folder)
        [port] = free_ports(1)
        start(stack, [shardvec, "serve", "--listen", f"{HOST}:{port}"], folder)
        wait_for("shardvec", lambda: succeeds(port, "GET", "/health/ready"))
        # With static keys, the client never asks a cloud's metadata service for any.
        environment = os.environ | {
            "SHARDVEC_URL": f"http://{HOST}:{port}",
            "AWS_ENDPOINT_URL": f"http://{HOST}:{store}",
            "AWS_ACCESS_KEY_ID": KEYS["accessKey"],
            "AWS_SECRET_ACCESS_KEY": KEYS["secretKey"],
        }

        def run(*arguments: str, error: str = "") -> str:
            command = [shardvec, *arguments]
            done = subprocess.run(
                command, cwd=folder, env=environment, capture_output=True, text=True
            )
            if (done.returncode != 0) != bool(error) or error not in done.stderr:
                raise SystemExit(f"shardvec {' '.join(arguments)}: {done.stdout}{done.stderr}")
            return done.stdout

        check(run, folder)


if __name__ == "__main__":
    main()
