import re
import subprocess
import sys
from pathlib import Path

from tests.distributed.clusters import local_cluster


def train(*options):
    small = ["--blocks", "5", "--rows", "100", "--steps", "15", "--check"]
    output = subprocess.run(
        [sys.executable, "-m", "examples.train_on_dask", *small, *options],
        cwd=Path(__file__).parents[2],
        stdout=subprocess.PIPE,
        text=True,
        check=True,
        timeout=150,
    ).stdout
    errors = [float(x) for x in re.findall(r"error (\S+)", output)]
    return errors, float(output.split()[-1])


def test_training_on_its_own_cluster_learns_and_matches_one_process():
    errors, gap = train()

    assert errors[2] < errors[0] / 3
    assert gap < 1e-12


def test_training_on_a_given_scheduler_runs_there_and_matches_one_process():
    with local_cluster(n_workers=1, threads_per_worker=2) as cluster:
        _, gap = train("--scheduler", cluster.scheduler_address)
        assert cluster.scheduler.n_tasks >= 5 * 15

    assert gap < 1e-12
