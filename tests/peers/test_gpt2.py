"""distilgpt2, downloaded from the Hugging Face Hub, against Transformers."""

import numpy as np
import pytest
from tokenizers import Tokenizer

from examples import finetune_gpt2, gpt2

pytestmark = pytest.mark.peers

MODEL = "distilbert/distilgpt2"


@pytest.mark.parametrize("their_dtype", ["float32", "float64"])
def test_the_loss_and_every_gradient_agree(their_dtype):
    import torch
    from transformers import GPT2LMHeadModel

    tokenizer = Tokenizer.from_file(str(gpt2.fetch(MODEL, "tokenizer.json")))
    ids = np.reshape(tokenizer.encode(finetune_gpt2.TEXT).ids[:66], (2, 33))
    theirs = GPT2LMHeadModel.from_pretrained(MODEL).eval().to(getattr(torch, their_dtype))
    logits = theirs(torch.tensor(ids)).logits[:, :-1].flatten(0, 1)  # `labels=` would use float32
    expected = torch.nn.functional.cross_entropy(logits, torch.tensor(ids[:, 1:]).flatten())
    expected.backward()
    ours = gpt2.from_pretrained(MODEL)
    loss = ours.loss(ids)
    loss.backward_sync()

    grads = {name: x.grad.numpy() for name, x in theirs.transformer.named_parameters()}
    errors = {
        name: np.abs(x.grad.numpy() - grads[name]).max() / np.abs(grads[name]).max()
        for name, x in ours.named_parameters()
    }
    print(f"loss {loss.item():.6f} and {expected.item():.6f}")
    print(f"largest relative error of {len(errors)} gradients: {max(errors.values()):.1e}")
    assert loss.item() == pytest.approx(expected.item(), rel=1e-3)
    assert errors.keys() == grads.keys()
    assert {name: error for name, error in errors.items() if not error < 1e-3} == {}


def test_the_examples_loss_falls_by_half(tmp_path):
    args = finetune_gpt2.parse(["--checkpoint", str(tmp_path / "lora"), "--steps", "20"])
    before, after = finetune_gpt2.run(finetune_gpt2.finetune(args))
    assert after < before / 2
