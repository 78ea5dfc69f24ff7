"""The fine-tuning example, on a tiny random GPT-2 that reads bytes."""

import dataclasses
import json
import signal
import subprocess
import sys

import numpy as np
import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import agrad as ag
from examples import finetune_gpt2, gpt2
from tests.support import ROOT, bits

CONFIG = gpt2.Config(vocab_size=256, n_positions=32, n_embd=16, n_layer=2, n_head=2)
IDS = np.random.default_rng(0).integers(256, size=(2, 9))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("model"), np.random.default_rng(0)
    (folder / "config.json").write_text(json.dumps(dataclasses.asdict(CONFIG)))
    state = {
        f"transformer.{name}": x.numpy() + np.float32(rng.normal(0, 0.3, x.shape))
        for name, x in gpt2.GPT2(CONFIG).state_dict().items()
    }
    state["transformer.h.0.attn.bias"] = np.tri(32, dtype=bool)
    state["lm_head.weight"] = state["transformer.wte.weight"]
    ag.save(state, folder / "model.safetensors")
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({char: n for n, char in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.save(str(folder / "tokenizer.json"))
    return str(folder)


@pytest.fixture
def command(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *args: ["--model", folder, "--length", "16", *map(str, args)]


def learned(path="lora.safetensors"):
    state = ag.load(path)
    return state["steps"], {name: bits(x) for name, x in state["adapters"].items()}


def test_each_weights_gradient_predicts_a_small_change_of_the_loss(folder):
    model, rng = gpt2.from_pretrained(folder), np.random.default_rng(1)
    for module in model.modules():
        for name, value in list(vars(module).items()):
            if isinstance(value, ag.nn.Parameter):
                setattr(module, name, ag.nn.Parameter(value.numpy().astype(float)))
    model.loss(IDS).backward_sync()
    with ag.no_grad():
        for name, weight in model.named_parameters():
            start, nudge, losses = weight.numpy(), rng.normal(0, 1e-6, weight.shape), []
            for sign in (1, -1, 0):
                weight.assign(start + sign * nudge)
                losses.append(model.loss(IDS).item())
            predicted = np.vdot(weight.grad.numpy(), nudge)
            assert (losses[0] - losses[1]) / 2 == pytest.approx(predicted, rel=1e-4), name


def test_the_cache_gives_what_a_whole_pass_gives(folder):
    model, cache = gpt2.from_pretrained(folder), {}
    pieces = [model.hidden(piece, cache).numpy() for piece in np.split(IDS, [4, 5], axis=1)]
    np.testing.assert_allclose(np.concatenate(pieces, 1), model.hidden(IDS).numpy(), atol=1e-5)


def test_adapters_start_as_no_change_and_alone_get_gradients(folder):
    model = gpt2.from_pretrained(folder)
    before, adapters = model.loss(IDS).item(), model.add_lora(2)
    loss = model.loss(IDS)
    loss.backward_sync()
    assert loss.item() == before
    trained = [id(x) for x in model.parameters() if x.grad is not None]
    assert trained == list(map(id, adapters.parameters()))


def test_the_loss_falls_while_a_second_task_generates(command, capsys):
    args = finetune_gpt2.parse(command("--steps", 30, "--lr", 0.02, "--pause", 0))
    before, after = finetune_gpt2.run(finetune_gpt2.finetune(args))
    assert after < 0.9 * before
    assert "From step 0: 'The ke" in capsys.readouterr().out


def test_a_resumed_run_has_the_bits_of_an_unbroken_one(command):
    finetune_gpt2.main(command("--steps", 6, "--checkpoint", "straight", "--pause", 0))
    finetune_gpt2.main(command("--steps", 2))
    early = learned()
    finetune_gpt2.main(command("--steps", 6))
    assert learned() == learned("straight")
    assert learned()[1] != early[1]


@pytest.mark.skipif(sys.platform == "win32", reason="no SIGINT")
def test_ctrl_c_saves_a_whole_step(command):
    script = [sys.executable, "-u", ROOT / "examples" / "finetune_gpt2.py"]
    with subprocess.Popen(
        [*script, *command("--steps", 10**6)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            next(line for line in process.stdout if b"From step" in line)
            process.send_signal(signal.SIGINT)
            output = process.communicate(timeout=60)[0].decode()
        finally:
            process.kill()
    assert output.endswith("Stopped. Run the same command to go on.\n")
    assert "Traceback" not in output
    steps = learned()[0] + 2
    finetune_gpt2.main(command("--steps", steps))
    finetune_gpt2.main(command("--steps", steps, "--checkpoint", "straight"))
    assert learned() == learned("straight")


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\n"), ("utf-8", "\r\n")])
def test_a_file_from_windows_reads_like_a_clean_one(encoding, newline, tmp_path):
    (tmp_path / "text").write_text("naïve\ncafé\n", encoding, newline=newline)
    assert finetune_gpt2.read_text(tmp_path / "text") == "naïve\ncafé\n"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        (b" \r\n", "is empty"),
        (b"a", "too short"),
        ("café".encode("utf-16"), "Save it as UTF-8"),
        ("cafe".encode("utf-16-le"), "Save it as UTF-8"),
        ("café au lait".encode("cp1252"), "Save it as UTF-8"),
    ],
)
def test_a_bad_text_is_named_and_nothing_is_written(content, message, command, tmp_path):
    if content is not None:
        (tmp_path / "text").write_bytes(content)
    with pytest.raises(SystemExit, match=message):
        finetune_gpt2.main(command("text"))
    assert not (tmp_path / "lora.safetensors").exists()


@pytest.mark.parametrize(
    ("damage", "args", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-1]), (), "truncated.*--checkpoint"),
        (lambda path: ag.save({"w": np.ones(1)}, path), (), "not from this program"),
        (lambda path: None, ("--rank", 2), "rank was 8"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_left_alone(damage, args, message, command, tmp_path):
    finetune_gpt2.main(command("--steps", 1))
    damage(path := tmp_path / "lora.safetensors")
    before = path.read_bytes()
    with pytest.raises(SystemExit, match=message):
        finetune_gpt2.main(command("--steps", 2, *args))
    assert path.read_bytes() == before


def test_a_mistyped_folder_is_named(command):
    with pytest.raises(SystemExit, match="neither a folder"):
        finetune_gpt2.main(command("--model", "./no/such/folder"))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_run_that_diverges_stops_and_saves_no_nan(command):
    with pytest.raises(SystemExit, match="smaller --lr"):
        finetune_gpt2.main(command("--lr", 1e30))
    assert all(np.isfinite(x).all() for x in ag.load("lora.safetensors")["adapters"].values())
