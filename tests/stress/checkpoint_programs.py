"""Random programs that run with and without their checkpoints, and what a user could observe."""

import asyncio
import contextvars
import random
import threading

import numpy as np

import agrad as ag
from agrad import nn
from agrad.nn import functional as F
from tests.support import bits, in_pool, leaf

OPS = {
    "tanh": lambda x, y: np.tanh(x),
    "product": lambda x, y: np.sin(x * y),
    "matmul": lambda x, y: np.tanh(x @ y.T),
    "joined": lambda x, y: np.cos(np.concatenate([x, y])[1:4]),
    "einsum": lambda x, y: np.tanh(np.einsum("ij,jk,kl->il", x, y, x)),
    "two outputs": lambda x, y: np.linalg.slogdet(np.tanh(x) + 4 * np.eye(3))[1] * np.sin(y),
    "masked": lambda x, y: np.where(x > y, x * x, y),
    "layer norm": lambda x, y: F.layer_norm(x + np.eye(3), (3,)),
    "dropout": lambda x, y: F.dropout(np.sin(x)) * y,
    "detached": lambda x, y: np.sin(x.detach()) * y,
    "heavy": lambda x, y: in_pool(np.sin(x)),
    "transform": lambda x, y: ag.func.grad(lambda x: np.sin(x * y).sum())(x),
    "mapped": lambda x, y: ag.func.vmap(lambda a, b: np.sin(a * b))(x, y),
}
KINDS = [*OPS, "write", "function", "thread", "statistic", "update", *["region"] * 7]


class Scaled(ag.Function):
    """Its forward never does the same twice."""

    @staticmethod
    def forward(ctx, x, y, rng):
        ctx.scale, ctx.secret = rng.random(), rng.random()
        out = np.sin(x * ctx.scale) if rng.random() < 0.5 else np.sin(x.numpy() * ctx.scale)
        ctx.save_for_backward(x, None, out)
        return out, y * 2

    @staticmethod
    def backward(ctx, g, h):
        x, _, out = ctx.saved_tensors
        return g * np.cos(x * ctx.scale) * ctx.secret + g * out, h * 2 + g * out, None


class Run:
    """One run. The seed fixes the program, and `wrap` is what goes around its regions."""

    def __init__(self, seed, wrap):
        self.rng, self.wrap = random.Random(seed), wrap
        nn.manual_seed(seed)
        self.leaves = [leaf(x) for x in np.random.default_rng(seed).uniform(-1, 1, (3, 3, 3))]
        self.statistic = self.leaves[0] * 1.0
        self.retained, self.hooks, self.seen, self.hook_calls = [], 0, [], []
        self.values = self.body([*self.leaves, self.statistic], depth=3)
        self.seen += map(bits, self.values)

    def body(self, inputs, depth):
        values = list(inputs)
        for _ in range(self.rng.randint(1, 3 + depth)):
            x, y = self.rng.choice(values[-3:]), self.rng.choice(values)
            values += map(self.watch, self.step(self.rng.choice(KINDS), x, y, depth))
        return values[len(inputs) :]

    def step(self, kind, x, y, depth):
        match kind:
            case "region" if depth:
                return self.wrap(lambda x: self.body([y, x], depth - 1)[-2:], x)
            case "write":
                z = np.sin(x)
                z[0] *= y[1]
                with ag.no_grad():
                    z[2] = 0.5
                return [np.sin(z)]
            case "function":
                return Scaled.apply(np.sin(x), y, self.rng)
            case "thread":
                h, made = np.sin(x), []
                context = self.rng.choice([contextvars.Context, contextvars.copy_context])()
                thread = threading.Thread(target=context.run, args=[lambda: made.append(h * y)])
                thread.start()
                thread.join()
                return [np.sin(made[0]) * h]
            case "statistic":
                self.statistic = 0.9 * self.statistic + 0.1 * np.sin(x)
                return [np.sin(y)]
            case "update":
                result, weight = np.sin(x * y), self.rng.choice(self.leaves)
                with ag.no_grad():
                    weight *= 0.5
                return [result]
        return [OPS.get(kind, OPS["tanh"])(x, y)]

    def watch(self, x):
        choice = self.rng.random()
        if x.requires_grad and choice < 0.3:
            number = self.hooks = self.hooks + 1

            def hook(grad):
                self.hook_calls.append((number, bits(grad)))
                return np.tanh(grad)  # not linear, so a gradient that came in shares would show

            async def async_hook(grad):
                await asyncio.sleep(0)
                return hook(grad)

            x.register_hook(async_hook if choice < 0.05 else hook)
        elif x.requires_grad and choice < 0.4:
            x.retain_grad()
            self.retained.append(x)
        return x

    async def make_calls(self):
        rng = self.rng
        values = [x for x in (*self.values, self.statistic) if x.requires_grad]
        for _ in range(rng.randint(1, 3)):
            loss = sum(x.sum() for x in rng.sample(values, rng.randint(1, min(3, len(values)))))
            options = {"max_staleness": 1000, "retain_graph": rng.random() < 0.5}
            inputs = [*rng.sample(self.leaves, 2), rng.choice(values)]
            try:
                await self.call(rng.choice(["backward", "grad", "second"]), loss, inputs, options)
            except ag.GraphFreedError as error:
                self.seen.append(str(error))
            self.seen.append(sorted(self.hook_calls))
            self.hook_calls = []
            self.seen += [bits(x.grad) for x in (*self.leaves, *self.retained)]
        return self.seen

    async def call(self, kind, loss, inputs, options):
        if kind == "backward":
            await loss.backward(**options)
        elif kind == "grad":
            self.seen += map(bits, await ag.grad(loss, inputs, allow_unused=True, **options))
        else:
            grads = await ag.grad(
                loss, inputs, allow_unused=True, create_graph=True, max_staleness=1000
            )
            self.seen += map(bits, grads)
            await sum((np.sum(g * g) for g in grads if g is not None), loss).backward(**options)
