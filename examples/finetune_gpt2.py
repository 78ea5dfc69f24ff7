"""Fine-tune LoRA adapters on distilgpt2, while a second task generates text from the same model.

    pip install ".[examples]"
    python examples/finetune_gpt2.py [TEXT_FILE]

Stop it with Ctrl-C, and run it again to go on: the result has the same bits as an unbroken run.
"""

from __future__ import annotations

import argparse
import asyncio
import hashlib
import sys
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer
from tqdm import tqdm

import agrad as ag
from agrad import nn

if __package__:
    from examples import gpt2
else:
    import gpt2

if sys.platform == "win32":
    from asyncio import run
else:
    from uvloop import run

TEXT = """\
The keeper of the lighthouse on Gannet Rock writes three things in her log each night: the wind, \
the oil that is left, and the ships that passed. On Monday the wind was from the west, and a coal \
barge went north. On Tuesday there was fog, so she rang the bell until dawn and saw nothing at \
all. On Wednesday the supply boat brought flour, lamp oil and a grey cat that nobody had ordered. \
The cat sleeps on the warm brass under the lens. The keeper has named it Wednesday, and now she \
writes four things in her log each night.
"""
SAVE_EVERY = 10  # steps


class Trainer:
    """Everything that a run needs in order to go on after a stop."""

    def __init__(self, model: gpt2.GPT2, tokens: gpt2.Ids, args: argparse.Namespace) -> None:
        nn.manual_seed(args.seed)
        self.model, self.tokens, self.batch = model, tokens, args.batch
        self.window = min(args.length + 1, len(tokens))
        self.adapters = model.add_lora(args.rank, 2 * args.rank, dropout=0.05)
        self.optimizer = ag.optim.AdamW(self.adapters.parameters(), args.lr)
        self.steps = 0
        self.settings = {
            "text": hashlib.sha256(tokens.tobytes()).hexdigest()[:16],
            **{
                name: vars(args)[name]
                for name in ("model", "batch", "length", "rank", "lr", "seed")
            },
        }

    def step(self) -> float:
        starts = nn.generator().integers(len(self.tokens) - self.window + 1, size=(self.batch, 1))
        loss = self.model.loss(self.tokens[starts + np.arange(self.window)])
        loss.backward_sync()
        if not np.isfinite(ag.optim.clip_grad_norm_(self.adapters.parameters(), 1.0)):
            raise ValueError("training diverged. Use a smaller --lr, and another --checkpoint.")
        self.optimizer.step()
        self.steps += 1
        return loss.item()

    @ag.no_grad
    def evaluate(self) -> float:
        """The loss on a few fixed windows, spread over the text."""
        starts = np.unique(np.linspace(0, len(self.tokens) - self.window, 4, dtype=int))
        windows = (self.tokens[None, start : start + self.window] for start in starts)
        return float(np.mean([self.model.loss(window).item() for window in windows]))

    def state_dict(self) -> dict[str, Any]:
        return {
            "settings": self.settings,
            "steps": self.steps,
            "adapters": self.adapters.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "random": nn.get_rng_state(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state.keys() != self.state_dict().keys():
            raise ValueError("the checkpoint is not from this program.")
        for name, ours in self.settings.items():
            if state["settings"][name] != ours:
                raise ValueError(
                    f"the checkpoint is of a run whose {name} was {state['settings'][name]}, and "
                    f"not {ours}. Use the same to go on."
                )
        self.adapters.load_state_dict(state["adapters"])
        self.optimizer.load_state_dict(state["optimizer"])
        nn.set_rng_state(state["random"])
        self.steps = state["steps"]


async def train(trainer: Trainer, steps: int, checkpoint: Path) -> None:
    state = trainer.state_dict()  # it copies no array, so there is always a whole one to save
    try:
        with tqdm(total=steps, initial=trainer.steps, unit="step") as bar:
            while trainer.steps < steps:
                loss = await ag.compute(trainer.step)
                state = trainer.state_dict()
                bar.set_postfix(loss=f"{loss:.3f}", refresh=False)
                bar.update()
                if trainer.steps % SAVE_EVERY == 0:
                    await ag.compute(ag.save, state, checkpoint)
    finally:
        await ag.compute(ag.save, state, checkpoint)
        print(f"Saved step {state['steps']} in {checkpoint}")


def generate(model: gpt2.GPT2, prompt: list[int], count: int) -> list[int]:
    """Continue `prompt` greedily."""
    cache: gpt2.Cache = {}
    tokens = list(prompt)
    for _ in range(min(count, model.config.n_positions - len(prompt))):
        tokens.append(model.next_token(tokens[-1:] if cache else tokens, cache))
    return tokens


async def narrate(trainer: Trainer, tokenizer: Tokenizer, prompt: list[int], pause: float) -> None:
    while True:
        # Training goes on between the ops of a sample. The snapshot stays at this step.
        step, model = trainer.steps, trainer.model.snapshot()
        text = tokenizer.decode(await ag.compute(generate, model, prompt, 20))
        tqdm.write(f"From step {step}: {text!r}")
        await asyncio.sleep(pause)


def read_text(path: Path | None) -> str:
    if path is None:
        return TEXT
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 ({error}). Save it as UTF-8.") from error
    if "\0" in text:
        raise ValueError(f"{path} has NUL bytes, as UTF-16 and binary files do. Save it as UTF-8.")
    if not text.strip():
        raise ValueError(f"{path} is empty. Name a file with some text to learn.")
    return text


def load(args: argparse.Namespace) -> tuple[gpt2.GPT2, Tokenizer, gpt2.Ids]:
    text = read_text(args.text)
    if not args.checkpoint.parent.is_dir():
        raise ValueError(f"the folder of --checkpoint {args.checkpoint} does not exist.")
    tokenizer = Tokenizer.from_buffer(gpt2.fetch(args.model, "tokenizer.json").read_bytes())
    tokens = np.array(tokenizer.encode(text).ids, np.int64)
    if len(tokens) < 2:
        raise ValueError(f"{args.text} is too short: one token, and nothing to predict from it.")
    model = gpt2.from_pretrained(args.model)
    if args.length > model.config.n_positions:
        raise ValueError(f"--length can be at most {model.config.n_positions} for this model.")
    return model, tokenizer, tokens


async def finetune(args: argparse.Namespace) -> tuple[float, float]:
    """Train up to `args.steps`. Returns the loss before and after."""
    # Downloading and tokenizing are not ops, so `compute` could not keep them off the loop.
    model, tokenizer, tokens = await ag.to_thread(load, args)
    trainer = Trainer(model, tokens, args)
    if await ag.to_thread(args.checkpoint.exists):
        try:
            trainer.load_state_dict(await ag.compute(ag.load, args.checkpoint))
        except ValueError as error:
            raise ValueError(f"{error} To start afresh, name another --checkpoint.") from error
        print(f"Resuming from step {trainer.steps} of {args.checkpoint}")
    prompt = tokenizer.encode(args.prompt).ids if args.prompt else tokens[:6].tolist()
    if len(prompt) >= model.config.n_positions:
        raise ValueError(f"--prompt must be shorter than {model.config.n_positions} tokens.")
    before = await ag.compute(trainer.evaluate)
    print(f"{len(tokens)} tokens, loss {before:.3f}")

    async with asyncio.TaskGroup() as group:
        narrator = group.create_task(narrate(trainer, tokenizer, prompt, args.pause))
        await train(trainer, args.steps, args.checkpoint)  # in this task, which owns the generator
        narrator.cancel()

    after = await ag.compute(trainer.evaluate)
    print(f"Loss on the training text: {before:.3f} -> {after:.3f}")
    print(f"Sample: {tokenizer.decode(await ag.compute(generate, model, prompt, 40))!r}")
    return before, after


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


def parse(argv: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__.splitlines()[0], formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("text", nargs="?", type=Path, help="a UTF-8 file; without one, a built-in paragraph")
    add("--model", default="distilbert/distilgpt2", help="a name on the Hub, or a folder")
    add("--checkpoint", type=Path, default="lora.safetensors", help="resumed if it exists")
    add("--steps", type=positive, default=40, help="in all, counting those of earlier runs")
    add("--batch", type=positive, default=2, help="windows of text in a step")
    add("--length", type=positive, default=48, help="tokens in a window")
    add("--rank", type=positive, default=8, help="of the adapters")
    add("--lr", type=float, default=3e-3, help="the learning rate")
    add("--seed", type=int, default=0, help="for the adapters, the windows and dropout")
    add("--prompt", help="what samples start with; without one, the start of the text")
    add("--pause", type=float, default=5.0, help="seconds between samples")
    return parser.parse_args(argv)


def main(argv: list[str] | None = None) -> None:
    try:
        run(finetune(parse(argv)))
    except* (OSError, ValueError, RuntimeError) as errors:
        raise SystemExit(f"error: {errors.exceptions[0]}") from None
    except* KeyboardInterrupt:
        raise SystemExit("Stopped. Run the same command to go on.") from None


if __name__ == "__main__":
    sys.stdout.reconfigure(errors="backslashreplace")  # a sample may hold any character
    main()
