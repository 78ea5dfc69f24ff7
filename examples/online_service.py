"""A web service that predicts digits, learns from corrections and explains itself, on one model.

    pip install ".[examples]"
    python examples/online_service.py

Then open the address that it prints.
"""

import argparse
import asyncio
import contextlib
import gc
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
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel, Field, field_validator

import agrad as ag

if __package__:
    from examples.digit_reader.classifier import Classifier
    from examples.digit_reader.images import INK, digits, rasterize
else:
    from digit_reader.classifier import Classifier
    from digit_reader.images import INK, digits, rasterize

PAGE = Path(__file__).parent / "digit_reader" / "page"
MAX_POINTS = 4000  # in a drawing


@dataclass(frozen=True)
class Limits:
    learning: int = 4  # requests at once, which bounds memory and keeps gradients fresh
    explaining: int = 16  # requests in a batch; one batch runs at a time
    admitted: int = 256  # those, and the requests that wait for a turn
    seconds: float = 10.0  # for the wait and the work together
    body_bytes: int = 128 * 1024


class Admission:
    """Lets so many requests in, each only for as long as its answer is wanted."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self.admitted = 0
        self.cancelled = 0

    @contextlib.asynccontextmanager
    async def admit(self, request: Request) -> AsyncIterator[None]:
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
                yield
        except TimeoutError:
            self.cancelled += 1
            raise HTTPException(504, f"Not done within {self._limits.seconds} s.") from None
        finally:
            watcher.cancel()
            self.admitted -= 1


Pixel = Annotated[float, Field(ge=0, le=INK, allow_inf_nan=False)]
Label = Annotated[int, Field(ge=0, le=9)]

Coordinate = Annotated[float, Field(ge=-1e6, le=1e6, allow_inf_nan=False)]
Stroke = Annotated[list[tuple[Coordinate, Coordinate]], Field(min_length=1)]


class Drawing(BaseModel, extra="forbid"):
    strokes: Annotated[list[Stroke], Field(min_length=1)]

    @field_validator("strokes")
    @classmethod
    def has_few_enough_points(cls, strokes: list[Stroke]) -> list[Stroke]:
        if sum(map(len, strokes)) > MAX_POINTS:
            raise ValueError(f"a drawing can have at most {MAX_POINTS} points. Clear it.")
        return strokes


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


def create_app(model: Classifier, limits: Limits) -> FastAPI:
    (train_images, train_labels), _ = digits()
    first_weights = model.network.state_dict()
    admission, learning = Admission(limits), asyncio.Semaphore(limits.learning)
    explain_together = ag.func.batched(Classifier.explain, limits.explaining)
    lags = deque([0.0], maxlen=50)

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

    @app.post("/rasterize")
    async def to_image(drawing: Drawing) -> Image:
        # This is plain NumPy and SciPy, which `compute` cannot cut into slices.
        return Image(pixels=(await ag.to_thread(rasterize, drawing.strokes)).tolist())

    @app.post("/predict")
    async def predict(image: Image) -> dict[str, Any]:
        probabilities = await ag.compute(model.predict, np.array(image.pixels))
        return {"label": int(probabilities.argmax()), "probabilities": probabilities.tolist()}

    @app.post("/learn")
    async def learn(lesson: Lesson, request: Request) -> dict[str, Any]:
        images = np.array([example.pixels for example in lesson.examples])
        labels = np.array([example.label for example in lesson.examples])
        async with admission.admit(request), learning:
            loss, number = await ag.compute(model.learn, images, labels)
        return {"loss": loss, "update": number}

    @app.post("/correct")
    async def correct(example: Example, request: Request) -> dict[str, Any]:
        image, label = np.array(example.pixels), example.label

        def measure(model: Classifier) -> dict[str, float]:
            return {"probability": float(model.predict(image)[label]), "accuracy": model.accuracy()}

        def correct_and_measure(model: Classifier) -> dict[str, Any]:
            before = measure(model)
            steps = model.correct(image, label)
            return {"before": before, "steps": steps, "after": measure(model)}

        async with admission.admit(request), learning:
            return await ag.compute(correct_and_measure, model)

    @app.post("/explain")
    async def explain(question: Question, request: Request) -> dict[str, Any]:
        image, label = np.array(question.pixels), question.label
        async with admission.admit(request):
            if label is None:
                label = int((await ag.compute(model.predict, image)).argmax())
            attribution, gain = await explain_together(model, image, label)
        return {"label": label, "attribution": attribution.tolist(), "logit_gain": float(gain)}

    @app.post("/reset")
    async def reset() -> dict[str, Any]:
        nonlocal model
        model = Classifier()  # a new one, so that the requests at work cannot write to it
        model.network.load_state_dict(first_weights)
        return await status()

    @app.get("/status")
    async def status() -> dict[str, Any]:
        return {
            "accuracy": await ag.compute(model.accuracy),
            "updates": model.updates,
            "corrections": len(model.corrections),
            "in_flight": admission.admitted,
            "cancelled": admission.cancelled,
            "loop_lag_ms": max(0, *lags) * 1e3,
        }

    @app.get("/examples")
    async def examples() -> list[Example]:
        chosen = np.random.default_rng().choice(len(train_labels), 64, replace=False)
        return [
            Example(pixels=train_images[i].tolist(), label=int(train_labels[i])) for i in chosen
        ]

    @app.get("/", include_in_schema=False)
    async def page() -> FileResponse:
        return FileResponse(PAGE / "index.html")

    app.mount("/page", StaticFiles(directory=PAGE))
    return app


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--port", type=int, default=8000, help="0 picks a free one")
    parser.add_argument("--epochs", type=int, default=10, help="of training before it serves")
    arguments = parser.parse_args()
    if not 0 <= arguments.port <= 65535:  # uvloop would wrap it around, and serve on another
        parser.error(f"--port must be from 0 to 65535, not {arguments.port}")

    model = Classifier()
    print("Training the model...", flush=True)
    model.warm_up(arguments.epochs)
    # With Numba installed, the first full batch compiles kernels, and all requests would wait.
    # `ag.warm_up()` would see to that too, but it compiles every kernel, which takes longer.
    (images, labels), _ = digits()
    ag.func.vmap(model.explain)(images[: Limits.explaining], labels[: Limits.explaining])
    app = create_app(model, Limits())
    gc.freeze()  # or each full collection holds the loop to go through all that was imported
    uvicorn.run(app, host="127.0.0.1", port=arguments.port, access_log=False)  # it picks uvloop


if __name__ == "__main__":
    main()
