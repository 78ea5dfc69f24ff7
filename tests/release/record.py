"""Records what a release offers and stores, for test_release.py to hold later code to.

Run it with the release itself, from a checkout of that release:

    PYTHONPATH=. python <this file> <a new folder beside this file, named for the version>

It uses only public names, so the tests can call the same functions on today's code.
"""

import importlib
import inspect
import json
import pickle
import re
import sys
from pathlib import Path

import numpy as np

import agrad as ag
from agrad import nn

NAMESPACES = ["agrad"] + [
    f"agrad.{name}"
    for name in "distributed fft func linalg nn nn.functional optim special testing".split()  # noqa: SIM905
]
OPTIMIZERS = {
    "SGD": lambda parameters: ag.optim.SGD(parameters, 0.05, momentum=0.9),
    "Adam": lambda parameters: ag.optim.Adam(parameters, 0.01),
    "AdamW": lambda parameters: ag.optim.AdamW(parameters, 0.01),
}
EXTRAS = (1, 2.5, None, "é", {"nested": [True]})


def public_names():
    """Each public function, class and class member, by its full name."""
    found = {}
    for namespace in NAMESPACES:
        module = importlib.import_module(namespace)
        for name in getattr(module, "__all__", dir(module)):
            thing = getattr(module, name)
            if name.startswith("_") or inspect.ismodule(thing):
                continue
            found[f"{namespace}.{name}"] = thing
            if isinstance(thing, type) and not issubclass(thing, Exception):
                members = (member for member in dir(thing) if not member.startswith("_"))
                found |= {f"{namespace}.{name}.{x}": getattr(thing, x) for x in members}
    return found


def parameters(thing):
    """The name, the kind and the default of each parameter."""
    try:
        found = inspect.signature(thing).parameters.values()
    except (TypeError, ValueError):  # a property, or an exception
        return []
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default).split(" at 0x")[0]]
        for p in found
    ]


def pickled(thing):
    """As text, so that the record shows which module each pickle names."""
    if not callable(thing) or thing.__qualname__.startswith("_"):  # a private base class's method
        return None
    return pickle.dumps(thing, protocol=0).decode("ascii")


def layers():
    """One of each, with an input for it."""
    image = ag.tensor(np.linspace(-1, 1, 32, dtype=np.float32).reshape(1, 2, 4, 4))
    plain = [nn.Flatten, nn.GELU, nn.Identity, nn.ReLU, nn.Sigmoid, nn.SiLU, nn.Tanh]
    others = [nn.AvgPool2d(2), nn.Conv2d(2, 1, 3, padding=1), nn.Dropout(0.5), nn.LayerNorm(4)]
    others += [nn.Linear(4, 2), nn.LogSoftmax(-1), nn.MaxPool2d(2), nn.Softmax(-1)]
    pairs = [(layer, image) for layer in [*(kind() for kind in plain), *others]]
    return [*pairs, (nn.Embedding(3, 2), np.array([2, 0]))]


def network():
    return nn.Sequential(
        *(nn.Conv2d(1, 2, 3), nn.MaxPool2d(2), nn.Flatten(), nn.LayerNorm(8)),
        *(nn.GELU(), nn.Dropout(0.3), nn.Linear(8, 2)),
    )


def train(model, optimizer):
    """Take three steps on random data, and return the last loss."""
    for _ in range(3):
        images = nn.generator().standard_normal((5, 1, 6, 6), np.float32)
        loss = nn.functional.cross_entropy(model(images), [0, 1, 1, 0, 1])
        loss.backward_sync()
        optimizer.step()
    return loss.item()


def results():
    """What a user may keep of a computation, besides models."""
    w = ag.tensor([[2.0, 1.0], [1.0, 3.0]], requires_grad=True)
    (w * w).sum().backward_sync()
    names = ["eig", "eigh", "qr", "slogdet", "svd"]
    return {
        "leaf": w,
        "tuples": {name: getattr(ag.linalg, name)(w.detach()) for name in names},
        "keys": nn.Linear(1, 1).load_state_dict({}, strict=False),
        "list": nn.ModuleList([nn.Linear(1, 1)]),
        "mode": ag.no_grad(),
    }


def record(folder):
    (folder / "manual").mkdir(parents=True)
    lines = [
        f"{json.dumps(name)}: {json.dumps([pickled(thing), parameters(thing)])}"
        for name, thing in sorted(public_names().items())
    ]
    (folder / "names.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")

    for page in [Path("README.md"), *Path("docs").glob("*.md")]:
        blocks = re.findall(r"^```python\n.*?^```\n", page.read_text("utf-8"), re.S | re.M)
        if blocks and page.stem != "architecture":  # that page shows the internals
            (folder / "manual" / f"{page.stem}.txt").write_text("\n".join(blocks), "utf-8")

    nn.manual_seed(0)
    stored, runs = {"extras": EXTRAS}, {}
    for name, make in OPTIMIZERS.items():
        model = network()
        optimizer = make(model.parameters())
        train(model, optimizer)
        runs[name] = pickle.loads(pickle.dumps((model, optimizer)))
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
        stored[name] = state | {"random": nn.get_rng_state(), "next loss": train(model, optimizer)}
    ag.save(stored, folder / "runs.safetensors")

    calls = []
    for layer, x in layers():
        nn.manual_seed(0)
        calls.append((layer, x, layer(x).numpy()))
    for name, thing in {"runs": runs, "layers": calls, "results": results()}.items():
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(thing))


if __name__ == "__main__":
    record(Path(sys.argv[1]))
