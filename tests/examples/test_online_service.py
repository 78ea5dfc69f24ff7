"""The online service, on uvicorn and over real sockets."""

import asyncio
import contextlib
import json
import re
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import numpy as np
import pytest
import uvicorn

import agrad as ag
from agrad.graph.interpreter import is_tracing
from agrad.modes import MODE
from examples.digit_reader.classifier import MAX_STALENESS, Classifier
from examples.digit_reader.images import digits
from examples.online_service import MAX_POINTS, Limits, create_app, main

(IMAGES, LABELS), _ = digits()
IMAGE = {"pixels": IMAGES[0].tolist()}


def lesson(rows):
    return {"examples": [{"pixels": IMAGES[i].tolist(), "label": int(LABELS[i])} for i in rows]}


def weights(model):
    return [w.numpy().tobytes() for w in model.network.parameters()]


def assert_untouched(model):
    assert weights(model) == weights(Classifier())
    assert all(w.grad is None for w in model.network.parameters())


@contextlib.asynccontextmanager
async def serving(model, **limits):
    app = create_app(model, Limits(**{"seconds": 60, **limits}))
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_keep_alive=60))
    with socket.create_server(("127.0.0.1", 0), backlog=512) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        task = asyncio.create_task(server.serve([listener]))
        try:
            async with httpx.AsyncClient(
                base_url=address,
                timeout=60,
                limits=httpx.Limits(max_keepalive_connections=0),
                trust_env=False,
                verify=False,  # there is no TLS here, and loading certificates is slow
            ) as client:
                yield client
        finally:
            server.should_exit = True
            await task


class Hold:
    """Stops each backward through a model at its logits, until `opened` is set."""

    def __init__(self, model):
        self.entered, self.left, self.opened = asyncio.Queue(), asyncio.Event(), asyncio.Event()
        self._logits, model.logits = model.logits, self._held_logits
        self.passes = 0

    def _held_logits(self, images, **options):
        logits = self._logits(images, **options)
        if logits.requires_grad:
            self.passes += 1
            if is_tracing():  # a batch, in which a hook cannot be async: stop before its backward
                MODE.get().runner.wait(self._wait(None))
            else:
                logits.register_hook(self._wait)
        return logits

    async def _wait(self, grad):
        self.entered.put_nowait(None)
        try:
            await self.opened.wait()
        finally:
            self.left.set()


async def test_lessons_change_what_is_predicted():
    async with serving(Classifier()) as client:
        wanted = ((await client.post("/predict", json=IMAGE)).json()["label"] + 1) % 10
        for _ in range(3):
            await client.post("/learn", json={"examples": [{**IMAGE, "label": wanted}]})
        answer = (await client.post("/predict", json=IMAGE)).json()

    assert answer["label"] == wanted
    assert sum(answer["probabilities"]) == pytest.approx(1)


async def test_a_correction_says_what_it_changed_and_a_reset_undoes_it():
    model, wanted = Classifier(), int(LABELS[0])
    await ag.compute(model.warm_up, epochs=2)
    async with serving(model) as client:
        first = (await client.post("/predict", json=IMAGE)).json()
        outcome = (await client.post("/correct", json={**IMAGE, "label": wanted})).json()
        corrected = (await client.post("/predict", json=IMAGE)).json()
        status = (await client.post("/reset")).json()
        last = (await client.post("/predict", json=IMAGE)).json()

    assert outcome["steps"] > 0
    assert outcome["before"]["probability"] == first["probabilities"][wanted]
    assert outcome["after"]["probability"] == corrected["probabilities"][wanted] >= 0.8
    assert (status["updates"], status["corrections"], last) == (0, 0, first)


async def test_a_request_at_work_during_a_reset_does_not_reach_the_new_model():
    model = Classifier()
    hold = Hold(model)
    async with serving(model) as client:
        first = (await client.post("/predict", json=IMAGE)).json()
        late = asyncio.create_task(client.post("/learn", json=lesson([0])))
        await hold.entered.get()
        await client.post("/reset")
        hold.opened.set()

        assert (await late).status_code == 200
        assert (await client.post("/predict", json=IMAGE)).json() == first


async def test_attributions_add_up_to_the_change_in_the_logit_and_leave_the_model_alone():
    model = Classifier()
    async with serving(model) as client:
        answer = (await client.post("/explain", json={**IMAGE, "label": 3})).json()

    gain = (model.logits(IMAGES[0]) - model.logits(np.zeros(64)))[3].item()
    assert answer["logit_gain"] == pytest.approx(gain, rel=1e-4)
    assert sum(answer["attribution"]) == pytest.approx(gain, rel=0.02)
    assert_untouched(model)


async def test_explanations_that_wait_together_share_a_pass_and_each_gets_its_own():
    model = Classifier()
    alone = [await ag.compute(model.explain, IMAGES[i], i) for i in range(9)]
    hold = Hold(model)
    async with serving(model) as client:
        questions = [{"pixels": IMAGES[i].tolist(), "label": i} for i in range(9)]
        sent = asyncio.gather(*(client.post("/explain", json=x) for x in questions))
        while (await client.get("/status")).json()["in_flight"] < 9:
            assert not sent.done()
        hold.opened.set()
        responses = await sent

    assert hold.passes <= 2  # the first to arrive, and then the rest
    for response, (attribution, _) in zip(responses, alone, strict=True):
        np.testing.assert_allclose(response.json()["attribution"], attribution, atol=1e-6)


async def test_an_explanation_is_of_the_weights_at_its_start_however_many_updates_overtake_it():
    model = Classifier()
    expected, _ = await ag.compute(model.explain, IMAGES[0], 3)
    hold = Hold(model)
    async with serving(model) as client:
        slow = asyncio.create_task(client.post("/explain", json={**IMAGE, "label": 3}))
        await hold.entered.get()
        del model.logits
        for _ in range(MAX_STALENESS + 2):
            await client.post("/learn", json=lesson([0]))
        hold.opened.set()

        np.testing.assert_allclose((await slow).json()["attribution"], expected, atol=1e-6)


async def test_200_mixed_requests_at_once_all_succeed_and_teach_as_much_as_one_by_one():
    together, one_by_one = Classifier(), Classifier()
    before, updates = together.accuracy(), together.updates
    batches = np.random.default_rng(0).integers(len(LABELS), size=(120, 32))
    requests = [("/learn", lesson(rows)) for rows in batches]
    requests += [("/predict", IMAGE), ("/explain", IMAGE)] * 40

    hold = Hold(together)
    async with serving(together) as client:
        sent = asyncio.gather(*(client.post(path, json=body) for path, body in requests))
        while (await client.get("/status")).json()["in_flight"] < 160:
            assert not sent.done()
        assert len(ag.open_calls()) <= 2 * (Limits.learning + 1)  # a compute and its backward
        hold.opened.set()
        responses = await sent

    assert [response.status_code for response in responses] == [200] * 200
    order = [response.json()["update"] - updates for response in responses[:120]]
    assert sorted(order) == list(range(1, 121))
    for rows in batches[np.argsort(order)]:
        await ag.compute(one_by_one.learn, IMAGES[rows], LABELS[rows])
    assert together.accuracy() > before + 0.05
    assert together.accuracy() == pytest.approx(one_by_one.accuracy(), abs=0.02)


@pytest.mark.parametrize(("path", "body"), [("/learn", lesson([0])), ("/explain", IMAGE)])
async def test_a_client_that_hangs_up_cancels_its_backward_and_changes_nothing(path, body):
    model = Classifier()
    hold = Hold(model)
    async with serving(model, seconds=3600) as client, asyncio.timeout(60):
        request = asyncio.create_task(client.post(path, json=body))
        await hold.entered.get()
        request.cancel()
        await hold.left.wait()
        status = (await client.get("/status")).json()

    assert (status["cancelled"], status["in_flight"], status["updates"]) == (1, 0, 0)
    assert_untouched(model)


async def test_a_request_that_runs_out_of_time_gets_504_and_changes_nothing():
    model = Classifier()
    Hold(model)
    async with serving(model, seconds=0.05) as client:
        response = await client.post("/learn", json=lesson([0]))

    assert response.status_code == 504
    assert_untouched(model)


async def test_a_full_service_turns_work_away_but_still_predicts():
    model = Classifier()
    hold = Hold(model)
    async with serving(model, admitted=1) as client:
        first = asyncio.create_task(client.post("/learn", json=lesson([0])))
        await hold.entered.get()
        refused = await client.post("/learn", json=lesson([1]))
        predicted = await client.post("/predict", json=IMAGE)
        hold.opened.set()
        responses = [await first, refused, predicted, await client.post("/explain", json=IMAGE)]

    assert [response.status_code for response in responses] == [200, 503, 200, 200]
    assert "Retry-After" in refused.headers


async def test_a_gradient_that_too_many_updates_overtook_is_computed_again():
    model, reference = Classifier(), Classifier()
    hold = Hold(model)
    slow = asyncio.create_task(ag.compute(model.learn, IMAGES[:8], LABELS[:8]))
    await hold.entered.get()
    del model.logits
    for each in [model, reference] * (MAX_STALENESS + 1):
        await ag.compute(each.learn, IMAGES[8:16], LABELS[8:16])
    hold.opened.set()

    assert await slow == await ag.compute(reference.learn, IMAGES[:8], LABELS[:8])
    assert weights(model) == weights(reference)


async def test_a_bad_request_gets_a_4xx_that_names_the_cause():
    def pixels(first):
        return json.dumps({"pixels": [first] + [0] * 63})

    async def endless():
        for _ in range(40):
            yield b" " * 4096

    cases = [
        ("/predict", "{", 422, "JSON"),
        ("/predict", "", 422, "required"),
        ("/predict", b'{"pixels": "\xff"}', 400, "parsing the body"),
        ("/predict", '{"pixels": [1, 2]}', 422, "at least 64"),
        ("/predict", pixels(float("nan")), 422, "pixels.0: .*finite"),
        ("/predict", pixels(255), 422, "pixels.0: .*16"),
        ("/predict", pixels("3"), 422, "pixels.0: .*number"),
        ("/explain", json.dumps({**IMAGE, "lable": 1}), 422, "lable"),
        ("/explain", json.dumps({**IMAGE, "label": -1}), 422, "label: .*0"),
        ("/learn", json.dumps({"examples": [{**IMAGE, "label": 10}]}), 422, "label: .*9"),
        ("/learn", json.dumps(lesson([])), 422, "at least 1"),
        ("/learn", json.dumps(lesson(range(65))), 422, "at most 64"),
        ("/learn", json.dumps(lesson(range(500))), 413, "Too Large"),
        ("/rasterize", '{"strokes": []}', 422, "strokes: .*at least 1"),
        ("/rasterize", '{"strokes": [[]]}', 422, "strokes.0: .*at least 1"),
        ("/rasterize", '{"strokes": [[[0, NaN]]]}', 422, "strokes.0.0.1: .*finite"),
        ("/rasterize", json.dumps({"strokes": [[[0, 0]] * (MAX_POINTS + 1)]}), 422, "Clear it"),
        ("/learn", endless(), 413, "Too Large"),
    ]
    model = Classifier()
    async with serving(model) as client:
        for path, body, status, cause in cases:
            headers = {"Content-Type": "application/json"}
            response = await client.post(path, content=body, headers=headers)
            assert response.status_code == status, response.text
            assert re.search(cause, response.text), response.text
        unlabelled = await client.post("/predict", content=json.dumps(IMAGE))

    assert unlabelled.status_code == 415
    assert "Content-Type" in unlabelled.text
    assert_untouched(model)


def test_one_command_serves_the_page_and_a_trained_model():
    command = [sys.executable, "examples/online_service.py", "--port", "0", "--epochs", "4"]
    root = Path(__file__).parents[2]
    with subprocess.Popen(command, cwd=root, stderr=subprocess.PIPE, text=True) as process:
        try:
            address = next(filter(None, (re.search(r"http://\S+", x) for x in process.stderr)))[0]
            with httpx.Client(base_url=address, timeout=60, trust_env=False) as client:
                assert "Draw a digit" in client.get("/").text
                assert "javascript" in client.get("/page/main.js").headers["Content-Type"]
                assert client.get("/status").json()["accuracy"] > 0.9
                examples = client.get("/examples").json()
                assert client.post("/learn", json={"examples": examples}).status_code == 200
        finally:
            process.terminate()


def test_a_port_that_cannot_exist_is_refused(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["online_service.py", "--port", "80000"])
    with pytest.raises(SystemExit):
        main()

    assert "--port must be from 0 to 65535" in capsys.readouterr().err
