"""What was written against release 0.1.0, or stored with it, still works.

record.py made the folder 0.1.0 by running that release. Never edit the folder to pass a test.
"""

import functools
import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import agrad as ag
from agrad import nn
from tests.pages import run_page
from tests.release import record
from tests.support import run_script

RELEASE = Path(__file__).with_name("0.1.0")
NAMES = json.loads((RELEASE / "names.json").read_text())


def look_up(name):
    return functools.reduce(getattr, name.split(".")[1:], ag)


def unpickle(name):
    return pickle.loads((RELEASE / f"{name}.pickle").read_bytes())


def accepts(today, released):
    """Whether every call that fitted the released parameters fits today's, with its meaning."""
    positions = [name for name, kind, _ in today if kind.startswith("POSITIONAL")]
    keywords = {name: default for name, kind, default in today if "KEYWORD" in kind}
    kinds = {kind for _, kind, _ in today}
    for place, (name, kind, default) in enumerate(released):
        if kind.startswith("VAR"):
            fits = kind in kinds
        elif kind == "POSITIONAL_ONLY":
            fits = place < len(positions) and default in (None, today[place][2])
        else:
            fits = name in keywords and default in (None, keywords[name])
            fits &= kind == "KEYWORD_ONLY" or positions[place : place + 1] == [name]
        if not fits:
            return False
    return count_required(today) <= count_required(released)


def count_required(parameters):
    return sum(default is None and not kind.startswith("VAR") for _, kind, default in parameters)


@pytest.mark.parametrize(
    ("today", "expected"),
    [
        (lambda a, b=1, c=2, *, d=3: 0, True),
        (lambda a, c=2, b=1: 0, False),
        (lambda x, b=1: 0, False),
        (lambda a, b=2: 0, False),
        (lambda a, b: 0, False),
        (lambda a, *, b=1: 0, False),
        (lambda a, /, b=1: 0, False),
        (lambda a, b=1, *, c: 0, False),
    ],
)
def test_the_comparison_of_parameters_allows_only_additions(today, expected):
    assert accepts(record.parameters(today), record.parameters(lambda a, b=1: 0)) == expected


def test_every_name_takes_the_arguments_that_it_took():
    changed = [
        name
        for name, (_, released) in NAMES.items()
        if not accepts(record.parameters(look_up(name)), released)
    ]

    assert len(NAMES) > 500
    assert not changed


def test_every_function_class_and_method_unpickles_as_todays():
    """If one does not, see agrad/released.py."""
    wrong = []
    for name, (text, _) in NAMES.items():
        if text is not None:
            # A method may have been overridden since, and its pickle still names the base class.
            loaded, today = pickle.loads(text.encode()), look_up(name)
            owner = look_up(name.rpartition(".")[0])
            member = name.rpartition(".")[2]
            inherited = [getattr(base, member, None) for base in getattr(owner, "__mro__", ())]
            if loaded not in [today, *inherited]:
                wrong.append(name)

    assert not wrong


def test_a_pickle_may_be_what_imports_agrad_and_ag_tensor_stays_a_function():
    script = """
        import pickle, sys
        tensor, erf, dropout = (pickle.loads(text.encode()) for text in sys.argv[1:])
        import agrad as ag
        print(tensor is ag.tensor, ag.tensor(2.0).item())
        print(erf is ag.special.erf, dropout is ag.nn.functional.dropout)
    """
    names = ["agrad.tensor", "agrad.special.erf", "agrad.nn.functional.dropout"]

    result = run_script(script, *(NAMES[name][0] for name in names))

    assert result.stdout == "True 2.0\nTrue True\n", result.stderr


def test_a_module_or_a_name_that_was_never_released_is_still_missing():
    with pytest.raises(ModuleNotFoundError):
        pickle.loads(b"cagrad.ops.nothing\ntanh\n.")
    with pytest.raises(AttributeError, match="nothing"):
        pickle.loads(b"cagrad.ops.trigonometry\nnothing\n.")


@pytest.mark.parametrize("name", record.OPTIMIZERS)
@pytest.mark.parametrize("source", ["file", "pickle"])
def test_a_stored_run_goes_on_as_it_would_have(name, source):
    stored = ag.load(RELEASE / "runs.safetensors")
    if source == "pickle":
        model, optimizer = unpickle("runs")[name]
    else:
        model = record.network()
        optimizer = record.OPTIMIZERS[name](model.parameters())
        model.load_state_dict(stored[name]["model"])
        optimizer.load_state_dict(stored[name]["optimizer"])
    nn.set_rng_state(stored[name]["random"])

    assert stored["extras"] == record.EXTRAS
    assert record.train(model, optimizer) == pytest.approx(stored[name]["next loss"], rel=1e-4)


def test_each_pickled_layer_computes_and_prints_what_it_did():
    for (layer, x, expected), (fresh, _) in zip(unpickle("layers"), record.layers(), strict=True):
        nn.manual_seed(0)

        np.testing.assert_allclose(layer(x).numpy(), expected, atol=1e-6, err_msg=repr(fresh))
        assert repr(layer) == repr(fresh)
        assert layer.state_dict().keys() == fresh.state_dict().keys()


def test_pickled_tensors_and_results_open_whole():
    stored, today = unpickle("results"), record.results()

    assert stored["leaf"].requires_grad
    assert stored["leaf"].grad.tolist() == today["leaf"].grad.tolist()
    for name, result in today["tuples"].items():
        assert type(stored["tuples"][name]) is type(result)
        for old, new in zip(stored["tuples"][name], result, strict=True):
            np.testing.assert_allclose(abs(old).numpy(), abs(new).numpy())
    assert stored["keys"] == today["keys"]
    assert stored["list"].state_dict().keys() == today["list"].state_dict().keys()
    with stored["mode"]:
        assert not ag.is_grad_enabled()


# The page on operations reads a slice after a write to its base. That gives the values that it
# gave, and now says that NumPy's differ.
@pytest.mark.filterwarnings("ignore::agrad.StaleViewWarning")
@pytest.mark.parametrize("page", sorted(RELEASE.glob("manual/*")), ids=lambda page: page.stem)
def test_the_released_manuals_examples_run(page, tmp_path, monkeypatch):
    run_page(page, tmp_path, monkeypatch)
