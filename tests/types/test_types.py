"""agrad's types, as a user's type checker, `help` and `get_type_hints` see them."""

import inspect
import subprocess
import sys
import typing
from pathlib import Path

import pytest

import agrad as ag

ROOT = Path(__file__).parents[2]
MODULES = [ag, ag.linalg, ag.fft, ag.special, ag.func, ag.nn, ag.nn.functional, ag.optim]


def public_functions():
    """The functions of `MODULES` and the methods of their classes, by name."""
    found = {}
    for module in MODULES:
        for name in getattr(module, "__all__", None) or dir(module):
            value = getattr(module, name)
            members = inspect.getmembers(value) if inspect.isclass(value) else [(name, value)]
            for member, function in members:
                function = getattr(function, "fget", function)
                if inspect.isfunction(function) and (member[0] != "_" or member == "__init__"):
                    found[f"{function.__module__}.{function.__qualname__}"] = function
    return found


def test_mypy_gives_user_code_the_types_that_it_asserts():
    # As for an installed package, agrad's own files are read and not reported on.
    options = ["--strict", "--follow-imports=silent", "tests/types/user_code.py"]
    result = subprocess.run(
        [sys.executable, "-m", "mypy", *options], cwd=ROOT, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_hints_of_every_public_function_resolve():
    for function in public_functions().values():
        if function is not ag.draw:  # which names Matplotlib's Figure, and imports it on first use
            typing.get_type_hints(function)


@pytest.mark.parametrize("function", [ag.exp, ag.add, ag.sum, ag.linalg.inv, ag.Tensor.sum])
def test_an_op_says_that_it_returns_a_tensor(function):
    assert typing.get_type_hints(function)["return"] is ag.Tensor
    assert inspect.signature(function).return_annotation == "Tensor"


def test_no_signature_spells_out_numpys_aliases():
    signatures = {name: str(inspect.signature(f)) for name, f in public_functions().items()}
    assert len(signatures) > 400
    assert [name for name, signature in signatures.items() if "numpy._typing" in signature] == []
