"""A real Dask scheduler and two worker processes on the loopback interface."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

PATIENCE = 300  # seconds; only a broken start takes this long


@contextmanager
def dask_cluster(folder):
    distributed = pytest.importorskip("distributed")
    contact, processes = folder / "scheduler.json", []

    def start(role, *options):
        command = [sys.executable, "-m", "dask", role, "--host", "127.0.0.1", "--scheduler-file", contact]
        command += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0", *options]
        with (folder / f"{role}{len(processes)}.log").open("w") as log:
            processes.append(subprocess.Popen(command, cwd=folder, stdout=log, stderr=log))

    try:
        start("scheduler", "--port", "0")
        for _ in range(2):
            start(
                "worker", "--nthreads", "1", "--no-nanny", "--memory-limit", "0", "--local-directory", folder
            )
        deadline = time.monotonic() + PATIENCE
        while not (contact.exists() and contact.read_text().endswith("}")):
            assert processes[0].poll() is None, (folder / "scheduler0.log").read_text()
            assert time.monotonic() < deadline
            time.sleep(0.1)
        address = json.loads(contact.read_text())["address"]
        with distributed.Client(address, set_as_default=False, timeout=PATIENCE) as client:
            client.wait_for_workers(2, timeout=PATIENCE)
            yield SimpleNamespace(address=address, client=client, workers=processes[1:])
    finally:
        for process in processes:
            process.kill()
            process.wait()
