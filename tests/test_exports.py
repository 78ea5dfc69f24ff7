"""What is public stays so for good, so each name is added here on purpose."""

import importlib
import types

import numpy as np
import pytest

import agrad as ag
from tests.support import run_script

OWN = """
    DebugWarning Function FunctionContext GradientOrderWarning GradientShapeError GraphFreedError
    JitWarning NotDifferentiableError StaleGradientWarning StaleGraphError StaleViewWarning
    Tensor backward backward_sync
    checkpoint compute configure debug draw enable_grad grad grad_sync is_grad_enabled load no_grad
    open_calls profile queue_callback save take_grads tensor to_thread warm_up
"""
MODULES = {
    "distributed": "remote sum_over",
    "func": """
        batched functional_call grad hessian hvp jacfwd jacobian jacrev jit jvp
        value_and_grad vjp vmap
    """,
    "optim": "Adam AdamW Optimizer RMSprop SGD clip_grad_norm_ lr_scheduler swa_utils",
    "optim.lr_scheduler": "CosineAnnealingLR LRScheduler LambdaLR LinearLR SequentialLR StepLR",
    "optim.swa_utils": "AveragedModel get_ema_avg_fn get_ema_multi_avg_fn",
    "testing": "gradcheck gradcheck_sync gradgradcheck gradgradcheck_sync shuffled",
}


def test_the_top_level_has_numpys_names_and_these():
    public = {name for name in dir(ag) if not name.startswith("_")}
    names = {name for name in public if not isinstance(getattr(ag, name), types.ModuleType)}
    assert names - {*dir(np), *dir(np.lib.stride_tricks)} | {"load", "save"} == set(OWN.split())


def test_a_star_import_brings_the_public_names_and_no_inner_package():
    names = {}
    exec("from agrad import *", names)

    assert {"Tensor", "exp", "linalg", "nn", "save", "tensor"} <= names.keys()
    assert not {"distributed", "engine", "ops"} & names.keys()


@pytest.mark.parametrize("module", MODULES)
def test_a_module_exports_these(module):
    assert sorted(importlib.import_module(f"agrad.{module}").__all__) == MODULES[module].split()


def test_importing_agrad_loads_no_heavy_package():
    heavy = {"dask", "distributed", "matplotlib", "safetensors", "scipy", "torch", "uvloop"}
    result = run_script(f"import sys, agrad; print(sorted({heavy} & set(sys.modules)))")
    assert result.stdout == "[]\n", result.stderr


def test_help_works_without_the_extras():
    script = """
        import inspect, sys
        sys.modules.update(dask=None, distributed=None, matplotlib=None)
        import agrad
        print(len(inspect.getmembers(agrad)) > 100)
    """
    result = run_script(script)
    assert result.stdout == "True\n", result.stderr


def test_importing_everything_leaves_the_name_scipy_to_scipy():
    assert "scipy" in dir(ag)
    assert "scipy" not in ag.__all__
