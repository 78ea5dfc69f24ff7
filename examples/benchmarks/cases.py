"""The cases, and the target for each."""

from collections.abc import Callable
from typing import Any

from examples.benchmarks import layers, optimizers, replays, rows, scientific, training
from examples.benchmarks.harness import Case, Entry, Target
from examples.benchmarks.lora import agrad_step, torch_step
from examples.benchmarks.measures import latency, memory, speed, stalls
from examples.benchmarks.models import Chain, Model, Network
from examples.benchmarks.peers import Agrad, Hips, Products, Torch, TorchInThread
from examples.benchmarks.transforms import JACOBIANS, VMAP

TORCH, THREAD, HIPS, FLOOR = "PyTorch", "PyTorch in a thread", "HIPS autograd", "products alone"
PEERS = {"agrad": Agrad, TORCH: Torch, THREAD: TorchInThread, HIPS: Hips, FLOOR: Products}

MLPS = {Network(128, 256, 4): 40, Network(512, 1024, 4): 4, Network(1024, 2048, 4): 1}  # steps
LOAD = Network(1024, 2048, 3)  # its backward takes about 200 ms on two cores


def entries(measure: Callable[..., Any], peers: list[str], *args: Any) -> dict[str, Entry]:
    return {name: Entry(measure, (PEERS[name], *args)) for name in ["agrad", *peers]}


def chain(title: str, model: Chain) -> Case:
    targets = (Target("ms", (TORCH,), 0.6), Target("ms", (HIPS,), 0.5))
    return Case(title, entries(speed, [TORCH, HIPS], model, 2), targets)


def mlp(model: Network, steps: int) -> Case:
    floor = [Target("ms", (FLOOR,), 1.15)] if model.width >= 1024 else []
    return Case(
        f"MLP {model.batch}x{model.width}",
        entries(speed, [TORCH, HIPS, FLOOR], model, steps),
        (Target("ms", (TORCH, HIPS), 1.0), *floor),
        rounds=11,
    )


def stall(title: str, model: Model, steps: int, keep: bool = False, rounds: int = 7) -> Case:
    return Case(
        f"Worst stall, {title}",
        entries(stalls, [THREAD], model, steps, keep),
        (Target("worst ms", (THREAD,), 1.0),),
        rounds,
    )


def wait(title: str, model: Model) -> Case:
    return Case(
        f"{title} behind six long ones",
        {
            "agrad": Entry(latency, (Agrad, model, LOAD, 6)),
            "itself alone": Entry(latency, (Agrad, model, LOAD, 0)),
        },
        (Target("ms", ("itself alone",), 5.0),),
        rounds=5,
    )


def lora(tokens: int) -> Case:
    return Case(
        f"distilgpt2 LoRA, {tokens} tokens",
        {"agrad": Entry(agrad_step, (tokens,)), TORCH: Entry(torch_step, (tokens,))},
        (Target("ms", (TORCH,), 1.0), Target("MB", (TORCH,), 1.0)),
        rounds=11,
    )


CASES = {
    "chain": [
        chain("Chain of 10,000 ops", Chain(10_000)),
        chain("Chain with learned factors", Chain(10_000, learned=True)),
    ],
    "tasks": [
        Case(
            "64 tasks, small networks",
            entries(speed, [TORCH, THREAD], Network(16, 32, 2), 20, 64),
            (Target("ms", (TORCH,), 0.7), Target("ms", (THREAD,), 0.25)),
        )
    ],
    "jit": replays.CASES,
    "compute": training.CASES,
    "vmap": VMAP,
    "jacobians": JACOBIANS,
    "mlp": [mlp(model, steps) for model, steps in MLPS.items()],
    "stalls": [
        *(stall(f"MLP {m.batch}x{m.width}", m, 2 * steps) for m, steps in MLPS.items()),
        stall("adding into 100 MB", Network(64, 2560, 4), 4, keep=True),
        stall("1,000,000 ops", Chain(1_000_000), 1, rounds=3),
    ],
    "latency": [wait("Scalar call", Chain(3)), wait("2 ms call", Network(128, 256, 2))],
    "gpt2": [lora(32), lora(256)],
    "fused": layers.FUSED,
    "convolutions": layers.WITH_PRODUCTS,
    "models": layers.MODELS,
    "optim": optimizers.CASES,
    "rows": rows.CASES,
    "scipy": scientific.CASES,
    "memory": [
        Case(
            "Chain of 1,000,000 ops",
            entries(memory, [TORCH], Chain(1_000_000)),
            (Target("MB", (TORCH,), 0.5),),
            rounds=1,
            warm_up=False,
        )
    ],
}
