import re

import agrad as ag
from examples import train_digits
from tests.support import run_script


def test_the_demo_learns_the_digits_with_products_in_the_pool():
    ag.warm_up()  # compiles the kernels to disk, which must not count against the script's time
    result = run_script("from examples.train_digits import main; main()")
    assert result.returncode == 0, result.stderr
    assert float(re.search(r"([\d.]+)% of 450 held-out", result.stdout)[1]) >= 97
    assert int(re.search(r"(\d+) jobs in the pool", result.stdout)[1]) >= 800
    assert "800/800" in result.stderr


def test_the_weights_are_the_same_on_every_run_and_loop(run):
    data = train_digits.split_digits()
    first = run(train_digits.train(*data, steps=5))
    assert train_digits.run(train_digits.train(*data, steps=5)).weights_hash == first.weights_hash
