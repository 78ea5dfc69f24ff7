"""A web service that predicts digits, learns from corrections and explains itself, on one model.

    pip install ".[examples]"
    python examples/online_service.py

Then open the address that it prints.
"""

import argparse
import asyncio
import contextlib
import gc
import sys
import time
from collections import deque
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import uvicorn
from fastapi import FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from numpy.typing import NDArray
from pydantic import BaseModel, Field
from sklearn.datasets import load_digits

import agrad as ag
from agrad import nn
from agrad.nn import functional as F

INK = 16  # the value of a fully inked pixel
MAX_STALENESS = 4  # updates that a gradient may lag behind the weights
# Gradients that lag overshoot. At the warm-up's rate, they cost up to 6 points of accuracy.
ONLINE_RATE, WARM_UP_RATE = 0.03, 0.1
PATH_STEPS = 128  # of integrated gradients
PAGE = Path(__file__).with_suffix(".html").read_bytes()

Array = NDArray[Any]


class Classifier:
    """The model and all that is done with it. Any number of tasks may share one, with no lock."""

    def __init__(self) -> None:
        nn.manual_seed(0)
        self.network = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
        self.optimizer = ag.optim.SGD(self.network.parameters(), lr=ONLINE_RATE)
        self.updates = 0

    def logits(self, images: Array | ag.Tensor) -> ag.Tensor:
        return self.network(images / INK)

    @ag.no_grad
    def predict(self, images: Array) -> Array:
        return F.softmax(self.logits(images), -1).numpy()

    async def learn(self, images: Array, labels: Array) -> float:
        """Take one step on these examples, and return their loss before it."""
        while True:
            loss = F.cross_entropy(self.logits(images), labels)
            try:
                await loss.backward(max_staleness=MAX_STALENESS)
            except ag.StaleGraphError:
                continue  # too many requests overtook this one; it has written nothing
            # No await since backward() committed, so the step holds this request's gradient and
            # no other, and a cancellation cannot come between the two.
            self.optimizer.step()
            self.updates += 1
            return loss.item()

    async def explain(self, image: Array, label: int) -> tuple[Array, float]:
        """Integrated gradients: each pixel's share of what the image adds to a blank's logit."""
        midpoints = (np.arange(PATH_STEPS) + 0.5) / PATH_STEPS
        path = ag.tensor(np.outer([0, *midpoints, 1], image), requires_grad=True)
        scores = self.logits(path)[:, label]
        # grad() touches no .grad. It explains the weights as they were on the line above, so any
        # number of updates may land meanwhile.
        (slopes,) = await ag.grad(scores.sum(), path, max_staleness=sys.maxsize)
        return image * slopes.numpy()[1:-1].mean(axis=0), scores[-1].item() - scores[0].item()


@dataclass(frozen=True)
class Limits:
    running: int = 4  # backward calls at once, which bounds memory and keeps gradients fresh
    admitted: int = 256  # those, and the requests that wait for a turn
    seconds: float = 10.0  # for the wait and the call together
    body_bytes: int = 128 * 1024


class Turns:
    """Lets a few requests work at a time, each only for as long as its answer is wanted."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._running = asyncio.Semaphore(limits.running)
        self.admitted = 0
        self.cancelled = 0

    @contextlib.asynccontextmanager
    async def take(self, request: Request) -> AsyncIterator[None]:
        if self.admitted >= self._limits.admitted:
            message = f"{self.admitted} requests are in flight already. Try again shortly."
            raise HTTPException(503, message, {"Retry-After": "1"})

        async def expire_on_disconnect(deadline: asyncio.Timeout) -> None:
            await request.receive()  # the body has been read, so the next message is the hang-up
            if not deadline.expired():
                deadline.reschedule(0)

        self.admitted += 1
        try:
            async with asyncio.timeout(self._limits.seconds) as deadline:
                watcher = asyncio.create_task(expire_on_disconnect(deadline))
                async with self._running:
                    yield
        except TimeoutError:
            self.cancelled += 1
            message = f"Not done within {self._limits.seconds} s. The model is unchanged."
            raise HTTPException(504, message) from None
        finally:
            watcher.cancel()
            self.admitted -= 1


Pixel = Annotated[float, Field(ge=0, le=INK, allow_inf_nan=False)]
Label = Annotated[int, Field(ge=0, le=9)]


class Image(BaseModel, strict=True, extra="forbid"):
    pixels: Annotated[list[Pixel], Field(min_length=64, max_length=64)]


class Question(Image):
    label: Label | None = None


class Example(Image):
    label: Label


class Lesson(BaseModel, extra="forbid"):
    examples: Annotated[list[Example], Field(min_length=1, max_length=64)]


async def name_the_cause(request: Request, error: RequestValidationError) -> JSONResponse:
    """FastAPI's own answer quotes the input, and so fails on a NaN, which JSON cannot hold."""
    if isinstance(error.body, bytes):
        return JSONResponse({"detail": "Send JSON, with Content-Type: application/json."}, 415)
    first = error.errors()[0]
    return JSONResponse({"detail": f"{'.'.join(map(str, first['loc']))}: {first['msg']}"}, 422)


def digits() -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    """The UCI optical digits from scikit-learn: images and labels to train on, and to test."""
    images, labels = load_digits(return_X_y=True)
    train, test = np.split(np.random.default_rng(0).permutation(len(labels)), [1300])
    return (images[train], labels[train]), (images[test], labels[test])


def create_app(model: Classifier, limits: Limits) -> FastAPI:
    (train_images, train_labels), (test_images, test_labels) = digits()
    turns, lags = Turns(limits), deque([0.0], maxlen=50)

    async def measure_lag() -> None:
        while True:
            due = time.perf_counter() + 0.005
            await asyncio.sleep(0.005)
            lags.append(time.perf_counter() - due)

    @contextlib.asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with asyncio.TaskGroup() as tasks:
            meter = tasks.create_task(measure_lag())
            yield
            meter.cancel()

    app = FastAPI(title="agrad digits", lifespan=lifespan, max_body_size=limits.body_bytes)
    app.exception_handler(RequestValidationError)(name_the_cause)

    @app.post("/predict")
    async def predict(image: Image) -> dict[str, Any]:
        probabilities = model.predict(np.array(image.pixels))
        return {"label": int(probabilities.argmax()), "probabilities": probabilities.tolist()}

    @app.post("/learn")
    async def learn(lesson: Lesson, request: Request) -> dict[str, Any]:
        images = np.array([example.pixels for example in lesson.examples])
        labels = np.array([example.label for example in lesson.examples])
        async with turns.take(request):
            return {"loss": await model.learn(images, labels), "update": model.updates}

    @app.post("/explain")
    async def explain(question: Question, request: Request) -> dict[str, Any]:
        image, label = np.array(question.pixels), question.label
        async with turns.take(request):
            if label is None:
                label = int(model.predict(image).argmax())
            attribution, gain = await model.explain(image, label)
        return {"label": label, "attribution": attribution.tolist(), "logit_gain": gain}

    @app.get("/status")
    async def status() -> dict[str, Any]:
        return {
            "updates": model.updates,
            "accuracy": float(np.mean(model.predict(test_images).argmax(axis=1) == test_labels)),
            "in_flight": turns.admitted,
            "cancelled": turns.cancelled,
            "loop_lag_ms": max(0, *lags) * 1e3,
        }

    @app.get("/examples")
    async def examples() -> list[Example]:
        chosen = np.random.default_rng().choice(len(train_labels), 64, replace=False)
        return [
            Example(pixels=train_images[i].tolist(), label=int(train_labels[i])) for i in chosen
        ]

    @app.get("/", include_in_schema=False)
    async def page() -> HTMLResponse:
        return HTMLResponse(PAGE)

    return app


async def warm_up(model: Classifier, epochs: int) -> None:
    (images, labels), _ = digits()
    model.optimizer.param_groups[0]["lr"] = WARM_UP_RATE
    for _ in range(epochs):
        for start in range(0, len(labels), 32):
            await model.learn(images[start : start + 32], labels[start : start + 32])
    model.optimizer.param_groups[0]["lr"] = ONLINE_RATE


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--port", type=int, default=8000, help="0 picks a free one")
    parser.add_argument("--epochs", type=int, default=8, help="of training before it serves")
    arguments = parser.parse_args()
    if not 0 <= arguments.port <= 65535:  # uvloop would wrap it around, and serve on another
        parser.error(f"--port must be from 0 to 65535, not {arguments.port}")

    model = Classifier()
    asyncio.run(warm_up(model, arguments.epochs))
    app = create_app(model, Limits())
    gc.freeze()  # or each full collection holds the loop to go through all that was imported
    uvicorn.run(app, host="127.0.0.1", port=arguments.port, access_log=False)  # it picks uvloop


if __name__ == "__main__":
    main()
