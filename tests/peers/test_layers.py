"""Layers and initialisers against PyTorch's."""

import numpy as np
import pytest

import agrad as ag
from tests.nn.layer_cases import CASES

pytestmark = pytest.mark.peers


@pytest.fixture(scope="module")
def torch():
    import torch

    return torch


def assert_agree(ours, theirs):
    for a, b in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(a.numpy(), b.detach().numpy(), 1e-10, 1e-10, strict=True)


@pytest.mark.filterwarnings("ignore:Using padding='same' with even kernel")
@pytest.mark.filterwarnings("ignore:Support for mismatched key_padding_mask and attn_mask")
@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_layer_has_the_same_keys_outputs_gradients_and_statistics(case, torch):
    ours, theirs = case.layer(ag).astype(np.float64), case.layer(torch).double()
    assert list(ours.state_dict()) == list(theirs.state_dict())
    torch.manual_seed(0)
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    ours.load_state_dict({key: x.numpy() for key, x in theirs.state_dict().items()})

    def results(library, layer, grad, step):
        leaves, outputs = case.call(library, layer.train(step < 2), seed=step)
        loss = sum(library.sin(output).sum() for output in outputs)
        return [*outputs, *grad(loss, [*leaves, *layer.parameters()]), *layer.state_dict().values()]

    for step in range(3):
        expected = results(torch, theirs, torch.autograd.grad, step)
        assert_agree(results(ag, ours, ag.grad_sync, step), expected)


def assert_same_spread(ours, theirs):
    ours, theirs = ours.numpy(), theirs.detach().numpy()
    assert ours.dtype == theirs.dtype
    shares = [0.02, 0.25, 0.5, 0.75, 0.98]
    error = 4 * theirs.std() / ours.size**0.5  # of the difference between two outer quantiles
    expected = np.quantile(theirs, shares)
    np.testing.assert_allclose(np.quantile(ours, shares), expected, atol=4 * error)


@pytest.mark.parametrize(
    "layer",
    [
        ("Linear", 100, 5000),
        ("Embedding", 100, 100),
        ("Conv1d", 4, 5000, 3),
        ("Conv2d", 4, 5000, 3),
        ("ConvTranspose2d", 4, 5000, 3),
        ("BatchNorm2d", 3),
        ("GroupNorm", 2, 4),
        ("RMSNorm", 3),
        ("LSTM", 30, 400, 2, True, False, 0.0, False, 50),
        ("GRU", 30, 400),
        ("MultiheadAttention", 400, 2, 0.0, True, True, False, 50, 70),
        ("TransformerEncoderLayer", 400, 2),
    ],
    ids=str,
)
def test_first_weights_have_the_same_distribution(layer, torch):
    torch.manual_seed(0)
    ag.nn.manual_seed(0)
    ours, theirs = (getattr(lib.nn, layer[0])(*layer[1:]).state_dict() for lib in (ag, torch))
    for name, tensor in theirs.items():
        assert_same_spread(ours[name], tensor)


@pytest.mark.parametrize(
    "call",
    [
        ("constant_", 0.3),
        ("zeros_",),
        ("ones_",),
        ("uniform_", -1, 3),
        ("normal_", 1, 2),
        ("trunc_normal_", 0.5, 2, -1, 3),
        ("trunc_normal_", 0, 1, 1, 4),
        ("xavier_uniform_", 2),
        ("xavier_normal_",),
        ("kaiming_uniform_", 5**0.5),
        ("kaiming_normal_", 0, "fan_out", "relu"),
        ("kaiming_normal_", 0, "fan_in", "tanh"),
        ("orthogonal_", 3),
    ],
    ids=str,
)
def test_an_initialiser_has_the_same_distribution(call, torch):
    torch.manual_seed(0)
    ag.nn.manual_seed(0)
    (name, *args), zeros = call, np.zeros((300, 100, 3, 2), np.float32)
    assert_same_spread(*(getattr(x.nn.init, name)(x.tensor(zeros), *args) for x in (ag, torch)))


def test_ties_first_gives_pytorchs_gradient(torch):
    image = np.random.default_rng(0).integers(2, size=(1, 2, 7, 7)).astype(float)
    ours, theirs = (library.tensor(image, requires_grad=True) for library in (ag, torch))
    ag.nn.MaxPool2d(3, 2, 1, ties="first")(ours).sum().backward_sync()
    torch.nn.MaxPool2d(3, 2, 1)(theirs).sum().backward()
    assert_agree([ours.grad], [theirs.grad])
