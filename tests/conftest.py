import json
import os
from functools import cache
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Each test process gets one thread, so that `-n 2` does not oversubscribe two cores.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(variable, "1")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """The folder of public data and reference values beside the checkout."""
    if not SHARED.is_dir():
        pytest.skip("needs the public data and reference values in ../shared")
    return SHARED


@pytest.fixture(scope="session")
def reference(shared):
    """``reference("phylo", "ml.DS1.JC69")`` is one case: its data, given, expect and tolerance."""

    @cache
    def cases(file):
        return {case["id"]: case for case in json.loads((shared / "reference" / f"{file}.json").read_text())}

    return lambda file, name: cases(file)[name]
