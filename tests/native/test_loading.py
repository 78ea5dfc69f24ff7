"""When Numba is loaded, and what happens without it."""

import os

import pytest

from tests.support import run_script

HEAVY_WORK = """
    import numpy as np, agrad as ag
    from agrad.nn import functional as F
    x = ag.tensor(np.random.default_rng(0).random((4, 8, 64, 64), "f4"), requires_grad=True)
"""


@pytest.mark.parametrize("numba", ["missing", "broken", "disabled"])
def test_heavy_work_runs_on_numpy_without_a_working_numba(numba, tmp_path):
    if numba == "disabled":
        pytest.importorskip("numba")
    (tmp_path / "numba.py").write_text("raise ImportError('Numba needs an older NumPy.')")
    script = f"""
    import sys
    if sys.argv[1] == "missing":
        sys.modules["numba"] = None
    if sys.argv[1] == "broken":
        sys.path.insert(0, sys.argv[2])
    {HEAVY_WORK}
    def gradient(x):
        y = F.conv2d(F.gelu(F.layer_norm(x, 64)), np.ones((8, 1, 3, 3), x.dtype), groups=8)
        return ag.grad_sync(F.max_pool2d(np.sin(y), 1).sum(), [x])[0].numpy()

    ag.warm_up()
    wide = ag.tensor(x.numpy(), float, requires_grad=True)
    print(np.allclose(gradient(x), gradient(wide), atol=1e-3), "agrad.native.norms" in sys.modules)
    """
    env = os.environ | {"NUMBA_DISABLE_JIT": str(int(numba == "disabled"))}
    result = run_script(script, numba, tmp_path, env=env)
    assert result.stdout == "True False\n", result.stderr
    assert result.stderr.count("needs an older NumPy") == (numba == "broken")
    assert result.stderr.count("`pip install -U numba`") == (numba == "broken")


def test_small_or_wide_work_loads_neither_numba_nor_in_float32_scipy():
    script = f"""{HEAVY_WORK}
    import sys
    F.gelu(x[0, 0]).sum().backward_sync()
    F.silu(x.astype(float)).sum().backward_sync()
    print({{"numba", "scipy"}} & set(sys.modules))
    """
    result = run_script(script)
    assert result.stdout == "set()\n", result.stderr


@pytest.mark.parametrize("argument", ["x", "x.numpy()", "x[0, 0, 0].astype(float)"])
def test_under_compute_numba_and_scipy_are_imported_off_the_loop(argument):
    pytest.importorskip("numba")
    script = f"""{HEAVY_WORK}
    import asyncio, sys, threading
    on_loop = set()

    def watch(event, args):
        if event == "import" and args[0].startswith(("numba.", "scipy.")):
            on_loop.add(threading.current_thread() is threading.main_thread())

    sys.addaudithook(watch)
    asyncio.run(ag.compute(F.gelu, {argument}))
    print(on_loop)
    """
    result = run_script(script, env=os.environ | {"NUMBA_DISABLE_JIT": "1"})  # spares compiling
    assert result.stdout == "{False}\n", result.stderr
