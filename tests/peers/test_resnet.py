"""timm's ResNet-18, downloaded from the Hugging Face Hub, against the same weights in PyTorch."""

import numpy as np
import pytest

import agrad as ag
from examples import explain_images

pytestmark = pytest.mark.peers


def in_pytorch(state, x, training=False):
    """The last feature maps and the logits."""
    import torch.nn.functional as F

    def unit(x, conv, norm, stride=1):
        weight = state[f"{conv}.weight"]
        x = F.conv2d(x, weight, None, stride, weight.shape[-1] // 2)
        names = ("running_mean", "running_var", "weight", "bias")
        return F.batch_norm(x, *(state[f"{norm}.{name}"] for name in names), training)

    x = F.max_pool2d(unit(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in (f"layer{stage}.{n}" for stage in (1, 2, 3, 4) for n in (0, 1)):
        stride = 2 if f"{block}.downsample.0.weight" in state else 1
        y = unit(x, f"{block}.conv1", f"{block}.bn1", stride).relu()
        if stride == 2:
            x = unit(x, f"{block}.downsample.0", f"{block}.downsample.1", 2)
        x = (unit(y, f"{block}.conv2", f"{block}.bn2") + x).relu()
    return x, F.linear(x.mean((2, 3)), state["fc.weight"], state["fc.bias"])


@pytest.fixture
def parts():
    from safetensors.torch import load_file

    classifier = explain_images.load_classifier(explain_images.MODEL)
    images = [
        explain_images.read_image(x, classifier.crop) for x in explain_images.parse([]).images
    ]
    state = load_file(explain_images.fetch(explain_images.MODEL, "model.safetensors"))
    return classifier.network, state, np.stack([classifier.normalized(x) for x in images])


def test_the_logits_and_grad_cam_agree(parts):
    import torch

    network, state, images = parts
    for x in images:
        features, logits = in_pytorch(state, torch.tensor(x[None], requires_grad=True))
        (slopes,) = torch.autograd.grad(logits.max(), features)
        heat = (slopes.mean((2, 3), keepdim=True) * features).sum(1).relu()
        for ours, theirs in zip(explain_images.grad_cam(network, x), (logits, heat), strict=True):
            np.testing.assert_allclose(ours, theirs[0].detach().numpy(), rtol=0, atol=1e-4)


def test_a_training_step_has_the_same_gradients_and_statistics_in_float64(parts):
    import torch

    network, state, images = parts
    network.astype(np.float64).train().requires_grad_()
    images, labels = images[..., ::3, ::3].astype(np.float64), np.array([3, 5])
    ours = dict(network.named_parameters())
    state = {name: x.double().requires_grad_(name in ours) for name, x in state.items()}
    logits = in_pytorch(state, torch.tensor(images), training=True)[1]
    torch.nn.functional.cross_entropy(logits, torch.tensor(labels)).backward()
    ag.nn.CrossEntropyLoss()(network(images), labels).backward_sync()
    for name, x in network.state_dict().items():
        if "num_batches" not in name:
            got, expected = (
                (ours[name].grad, state[name].grad) if name in ours else (x, state[name])
            )
            np.testing.assert_allclose(got.numpy(), expected.numpy(), 1e-8, 1e-8, err_msg=name)
