"""Files go to PyTorch and come from it."""

import numpy as np
import pytest

import agrad as ag

pytestmark = pytest.mark.peers


def network(library):
    model = library.nn.Sequential(library.nn.Linear(3, 4), library.nn.LayerNorm(4))
    model.register_buffer("count", library.tensor([0]))
    return model


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_a_model_from_pytorch_loads(dtype, tmp_path):
    import torch
    from safetensors.torch import save_file

    theirs, ours = network(torch).to(getattr(torch, dtype)), network(ag)
    theirs.count += 2**40 + 1
    save_file(theirs.state_dict(), tmp_path / "model")
    ours.load_state_dict(ag.load(tmp_path / "model"))
    for name, tensor in theirs.float().state_dict().items():
        np.testing.assert_array_equal(ours.state_dict()[name].numpy(), tensor.numpy(), strict=True)


def test_our_model_loads_in_pytorch(tmp_path):
    import torch
    from safetensors.torch import load_file

    theirs, ours, x = network(torch), network(ag), np.eye(3, dtype=np.float32)
    ours[0].weight = ag.nn.Parameter(np.asfortranarray(ours[0].weight.numpy(), np.float16))
    ours.count = [2**40 + 1]
    ag.save(ours.state_dict(), tmp_path / "model")
    state = load_file(tmp_path / "model")
    theirs.load_state_dict(state)
    assert (state["0.weight"].dtype, theirs.count.item()) == (torch.float16, 2**40 + 1)
    np.testing.assert_allclose(theirs(torch.tensor(x)).detach(), ours(x).numpy(), atol=1e-5)


@pytest.mark.parametrize("zipped", [True, False])
def test_a_pickle_from_pytorch_is_refused(zipped, tmp_path):
    import torch

    torch.save(network(torch).state_dict(), tmp_path / "pt", _use_new_zipfile_serialization=zipped)
    with pytest.raises(ValueError, match="is a pickle"):
        ag.load(tmp_path / "pt")
