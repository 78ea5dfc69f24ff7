"""Functionals and layers against PyTorch's, in float64."""

import numpy as np
import pytest

import agrad as ag
from tests.nn.cases import CASES

pytestmark = pytest.mark.peers


@pytest.fixture(scope="module")
def torch():
    import torch

    return torch


def assert_agree(ours, theirs):
    for a, b in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(a.numpy(), b.detach().numpy(), 1e-10, 1e-10, strict=True)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_functional_agrees_to_second_order(case, torch):
    def derivatives(library, F, grad):
        leaves = [library.tensor(x, requires_grad=True) for x in case.floats]
        out = case.call(F, *leaves, *map(library.tensor, case.constants))
        first = grad(library.sin(out).sum(), leaves, create_graph=True)
        return [out, *first, *grad(sum(library.sin(g).sum() for g in first), leaves)]

    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        theirs = derivatives(torch, torch.nn.functional, torch.autograd.grad)
    assert_agree(derivatives(ag, ag.nn.functional, ag.grad_sync), theirs)


LAYERS = [
    ("Linear", 6, 3),
    ("Linear", 6, 3, False),
    ("Embedding", 4, 3, 1),
    ("LayerNorm", 6),
    ("LayerNorm", (7, 6), 0.1, True, False),
    ("Conv2d", 4, 2, 3),
    ("Conv2d", 4, 6, (3, 2), 2, 1, (1, 2), 2, False),
    ("Conv2d", 4, 2, (2, 4), 1, "same"),
    ("MaxPool2d", 3, 2, 1),
    ("AvgPool2d", 3, 2, 1),
    ("Dropout", 0.3),
    ("Flatten",),
    ("Flatten", 0, -2),
    ("GELU", "tanh"),
    ("Softmax", 1),
    ("LogSoftmax", -1),
    *[(name,) for name in ("GELU", "Identity", "ReLU", "Sigmoid", "SiLU", "Tanh")],
]


@pytest.mark.filterwarnings("ignore:Using padding='same' with even kernel")
@pytest.mark.parametrize("layer", LAYERS, ids=str)
def test_a_layer_takes_the_same_arguments_and_weights(layer, torch):
    (name, *args), rng = layer, np.random.default_rng(0)
    ours, theirs = (getattr(library.nn, name)(*args).eval() for library in (ag, torch))
    assert list(ours.state_dict()) == list(theirs.state_dict())
    for key, parameter in theirs.double().named_parameters():
        with torch.no_grad():
            parameter.copy_(torch.tensor(rng.normal(size=parameter.shape)))
        assert getattr(ours, key).shape == parameter.shape
        setattr(ours, key, ag.nn.Parameter(parameter.detach().numpy()))

    x = rng.integers(4, size=(2, 9)) if name == "Embedding" else rng.normal(size=(2, 4, 7, 6))

    def results(library, module, grad):
        input = library.tensor(x, requires_grad=name != "Embedding")
        leaves = [leaf for leaf in (input, *module.parameters()) if leaf.requires_grad]
        out = module(input)
        return [out, *grad(library.sin(out).sum(), leaves)]

    assert_agree(results(ag, ours, ag.grad_sync), results(torch, theirs, torch.autograd.grad))


@pytest.mark.parametrize(
    "layer", [("Linear", 100, 5000), ("Conv2d", 4, 5000, 3), ("Embedding", 100, 100)], ids=str
)
def test_first_weights_have_the_same_spread(layer, torch):
    torch.manual_seed(0)
    ag.nn.manual_seed(0)
    ours, theirs = (getattr(lib.nn, layer[0])(*layer[1:]).state_dict() for lib in (ag, torch))
    for name, tensor in theirs.items():
        assert ours[name].dtype == tensor.numpy().dtype
        assert ours[name].numpy().std() == pytest.approx(tensor.std().item(), rel=0.04)
