"""A coordinator, relays and nodes as processes on loopback, over TLS and at the default policy."""

import json
import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .context import BenchmarkContext
from .measure import Measurement, measure_command

_ANY_PORT = ("--listen", "127.0.0.1:0")


class Cluster:
    def __init__(self, context: BenchmarkContext) -> None:
        self.bench = context
        self.directory = context.create_temp_directory()
        self.coordinator_directory = self.directory / "centre"
        self.key_path = self.directory / "key"
        self.servers: dict[Path, subprocess.Popen[bytes]] = {}
        self.shards: list[Path] = []

    def start_server(self, program: Path, data_directory: Path, *options: str | Path) -> None:
        with (self.directory / f"{data_directory.name}.log").open("w") as log:
            self.servers[data_directory] = subprocess.Popen(
                [program, "serve", "--data", data_directory, *options], stderr=log
            )

    def run_command(self, *arguments: str | Path) -> Measurement:
        return measure_command([self.bench.myrmex, *arguments, "--data", self.coordinator_directory])

    def add_relay(self, name: str) -> None:
        token = self.run_command("invite", name, "--role", "relay").stdout.strip()
        self.start_server(self.bench.node, self.directory / name, "--join", token, *_ANY_PORT)

    def add_node(self, shard: Path, *invite_options: str) -> None:
        token = self.run_command("invite", shard.name, *invite_options).stdout.strip()
        self.start_server(self.bench.node, shard, "--join", token, "--pseudonym-key", self.key_path)
        self.shards.append(shard)

    def wait_until_online(self) -> None:
        deadline = time.monotonic() + 60
        while not all(member["online"] for member in json.loads(self.run_command("nodes", "--json").stdout)):
            if time.monotonic() > deadline:
                raise RuntimeError("not all members were online within 60 s")
            time.sleep(0.05)

    def submit_job(self, command_line: str) -> Measurement:
        """Submits a job. Peak memory and CPU seconds are cumulative since the start of each server."""
        output_directory = self.bench.create_temp_directory()
        run = self.run_command("submit", *command_line.split(), "--out", output_directory)
        run.output_directory = output_directory
        run.node_peak_bytes = [self._get_peak_bytes(shard) for shard in self.shards]
        run.cpu_seconds = sum(map(self._get_cpu_seconds, self.shards))
        run.coordinator_peak_bytes = self._get_peak_bytes(self.coordinator_directory)
        run.coordinator_cpu_seconds = self._get_cpu_seconds(self.coordinator_directory)
        return run

    def _get_peak_bytes(self, data_directory: Path) -> int:
        status = Path(f"/proc/{self.servers[data_directory].pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) << 10

    def _get_cpu_seconds(self, data_directory: Path) -> float:
        after_name = Path(f"/proc/{self.servers[data_directory].pid}/stat").read_text().rsplit(")", 1)[1].split()
        user, system = after_name[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


@contextmanager
def start_cluster(context: BenchmarkContext, shards: list[Path], relay_count: int = 0) -> Iterator[Cluster]:
    cluster = Cluster(context)
    try:
        measure_command([context.node, "keygen", cluster.key_path])
        cluster.start_server(context.myrmex, cluster.coordinator_directory, *_ANY_PORT)
        for relay in range(relay_count):
            cluster.add_relay(f"city-{relay}")
        cluster.wait_until_online()
        for index, shard in enumerate(shards):
            cluster.add_node(shard, *(["--via", f"city-{index % relay_count}"] if relay_count else []))
        cluster.wait_until_online()
        yield cluster
    finally:
        for server in cluster.servers.values():
            server.kill()
            server.wait()
