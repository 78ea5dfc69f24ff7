"""What `compute` does about imports and a patched asyncio, which only a new process can show."""

import pytest

from tests.support import run_script

STEP = """
    import asyncio, sys, threading, numpy as np, agrad as ag
    from agrad import nn, optim
    from agrad.nn import functional as F

    model = nn.Linear(256, 256)
    optimizer = optim.Adam(model.parameters())

    def step():
        h = F.layer_norm(F.gelu(model(np.ones((512, 256), np.float32))), (256,))
        F.cross_entropy(F.dropout(h), np.zeros(512, int)).backward_sync()
        optim.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        ag.func.grad(lambda x: ag.special.erf(x) + np.linalg.det(x * np.eye(2)))(1.0)
        ag.save(model.state_dict(), sys.argv[1])
        ag.load(sys.argv[1])

    def note(event, args):
        if event == "import" and args[0] not in sys.modules:
            imported.append((args[0], threading.current_thread() is threading.main_thread()))

    async def main():
        await asyncio.to_thread(int)  # asyncio's own lazy import
        sys.addaudithook(note)
        await ag.compute(step)

    imported = []
"""


def test_no_lazy_import_lands_on_the_loop(tmp_path):
    report = """
    asyncio.run(main())
    print([name for name, on_loop in imported if on_loop], bool(imported))
    """
    result = run_script(STEP + report, tmp_path / "model.safetensors")
    assert result.stdout == "[] True\n", result.stderr


def test_after_warm_up_nothing_is_left_to_import(tmp_path):
    report = """
    ag.warm_up()
    asyncio.run(main())
    print(imported)
    """
    result = run_script(STEP + report, tmp_path / "model.safetensors")
    assert result.stdout == "[]\n", result.stderr


@pytest.mark.parametrize("inner", ["(w * 2).backward()", "ag.compute(np.sin, w)"])
def test_asyncio_run_inside_a_plain_hook_or_compute_raises_under_nest_asyncio(inner):
    source = f"""
        import asyncio, nest_asyncio2, numpy as np, agrad as ag
        from tests.support import hooked, leaf

        def reenter(grad=None):
            with ag.enable_grad():
                asyncio.run({inner})

        async def main():
            nest_asyncio2.apply()
            for outer in hooked(w, reenter).backward(), ag.compute(reenter):
                try:
                    await outer
                except RuntimeError as error:
                    print("backward_sync()" in str(error), w.grad, ag.open_calls())
            reenter()  # from a task's own code it is harmless
            print("done")

        w = leaf(1.0)
        asyncio.run(main())
    """
    result = run_script(source, timeout=40)
    assert result.stdout == "True None []\nTrue None []\ndone\n", result.stderr
