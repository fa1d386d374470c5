"""The placement benchmarks run, on a trace of the test's own."""

import subprocess
import sys
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).parents[2] / "benchmarks/placement"


@pytest.mark.parametrize(
    ("arguments", "row"),
    [
        (["traces.py", "--seeds", "1"], "| default | 100.00 / 100.00"),
        (["speed.py", "--times", "2"], "| aliquot | 8 |"),
        (["cases.py", "--only", "Four hosts", "--most-seeds", "2"], "| queue | Four hosts | 2 |"),
    ],
)
def test_a_benchmark_prints_its_table(tmp_path, arguments, row):
    nodes = "".join(f"node-{number},64000,262144,4,T4\n" for number in range(4))
    (tmp_path / "openb_node_list_gpu_node.csv").write_text(
        f"sn,cpu_milli,memory_mib,gpu,model\n{nodes}"
    )
    pods = "name,cpu_milli,memory_mib,num_gpu,gpu_milli\npod,1000,1024,1,500\n"
    (tmp_path / "openb_pod_list_default.csv").write_text(pods)
    command = [sys.executable, BENCHMARKS / arguments[0], tmp_path, *arguments[1:]]
    done = subprocess.run(command, capture_output=True, text=True)
    assert row in done.stdout, done.stdout + done.stderr
