"""The notebooks run in a real Jupyter kernel, and agrad is at home in one."""

import json
import sys
import textwrap
from pathlib import Path

import nbformat
import pytest
from jupyter_client.manager import start_new_kernel
from nbclient import NotebookClient

FOLDER = Path(__file__).parents[2] / "examples" / "notebooks"
TIMEOUT = 60  # seconds, after which a cell counts as hung
# Each notebook, with how many pictures it shows, whether one moves, and what it must print.
NOTEBOOKS = {
    "1_tour.ipynb": (4, False, ["same bits: True\nsame bits: True\n", "final loss: 0.0"]),
    "2_scheduler.ipynb": (
        6,
        False,
        ["same order again: True", "[None, TimeoutError()]", "extra.grad: None"],
    ),
    "3_background_training.ipynb": (2, True, ["gradients left over: 0"]),
}


@pytest.fixture(scope="module", autouse=True)
def no_personal_settings(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_CONFIG_DIR"):
            patch.setenv(name, str(tmp_path_factory.mktemp("jupyter")))
        yield


def test_every_notebook_is_tested_and_stored_without_outputs():
    assert {path.name for path in FOLDER.glob("*.ipynb")} == set(NOTEBOOKS)
    for name in NOTEBOOKS:
        for cell in json.loads((FOLDER / name).read_text(encoding="utf-8"))["cells"]:
            assert not cell.get("outputs"), name


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_notebook_runs_without_warnings_and_shows_what_it_promises(name, tmp_path):
    notebook = nbformat.read(FOLDER / name, as_version=4)
    client, redrawn = NotebookClient(notebook, timeout=TIMEOUT), set()

    def overhear(notebook):
        """Unlike JupyterLab, nbclient drops what a cell sends once the next one has started."""
        receive = client.kc.iopub_channel.get_msg

        async def get_msg(**options):
            message = await receive(**options)
            if message["msg_type"] == "update_display_data":
                redrawn.add(message["content"]["data"].get("image/png"))
            return message

        client.kc.iopub_channel.get_msg = get_msg

    client.on_notebook_start = overhear
    client.execute(cwd=tmp_path)

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    printed = "".join(output.get("text", "") for output in outputs)
    pictures, moves, phrases = NOTEBOOKS[name]
    assert (len(redrawn - {None}) > 1) == moves
    assert "Warning" not in printed
    assert sum("image/png" in output.get("data", {}) for output in outputs) == pictures
    for phrase in phrases:
        assert phrase in printed


class Kernel:
    def __init__(self, manager, client):
        self._manager, self._client = manager, client

    def run(self, cell):
        """Run a cell. Returns its output by type. If it prints "now", the user interrupts it."""
        shown = {"text": ""}

        def watch(message):
            content = message["content"]
            shown.update(content.get("data", {}))
            if content.get("text", "").startswith("now"):
                self._manager.interrupt_kernel()
            elif message["msg_type"] == "stream":
                shown["text"] += content["text"]

        reply = self._client.execute_interactive(
            textwrap.dedent(cell), output_hook=watch, timeout=TIMEOUT, stop_on_error=False
        )["content"]
        shown["error"] = f"{reply['ename']}: {reply['evalue']}" if "ename" in reply else ""
        return shown

    def value(self, cell):
        shown = self.run(cell)
        assert not shown["error"]
        assert not shown["text"]
        return shown.get("text/plain")


@pytest.fixture(scope="module")
def running_kernel(no_personal_settings):
    manager, client = start_new_kernel(startup_timeout=TIMEOUT)
    kernel = Kernel(manager, client)
    # In a cell that awaits, ipykernel acts on an interrupt only when its loop wakes.
    kernel.value("""
        import asyncio
        def tick():
            asyncio.get_running_loop().call_later(0.01, tick)
        tick()
    """)
    yield kernel
    client.stop_channels()
    manager.shutdown_kernel(now=True)


@pytest.fixture
def kernel(running_kernel):
    running_kernel.value("""
        import asyncio, time, numpy as np, agrad as ag
        w = ag.tensor(3.0, requires_grad=True)
        big = ag.tensor(np.eye(300), requires_grad=True)

        def hooked(hook):
            y = w * 1.0
            y.register_hook(hook)
            return y + w * w

        async def wait_for_ever(grad):
            print("now", flush=True)
            await asyncio.Future()

        def block_for_ever(grad):
            print("now", flush=True)
            while True:
                time.sleep(0.01)
    """)
    return running_kernel


@pytest.mark.parametrize("cell", ["await (w * w).backward()", "(w * w).backward_sync()"])
def test_backward_works_at_the_top_of_a_cell(kernel, cell):
    kernel.value(cell)
    assert kernel.value("w.grad.item()") == "6.0"


def test_backward_sync_in_a_cell_points_to_await_when_it_meets_async_code(kernel):
    assert "await t.backward()" in kernel.run("hooked(wait_for_ever).backward_sync()")["error"]
    assert kernel.value("w.grad is None") == "True"


def test_traces_and_graphs_show_themselves_without_pyplot(kernel):
    timeline = kernel.run("with ag.profile() as t:\n    await (w * w).backward()\nt")
    graph = kernel.run("ag.draw(w * w)")

    assert timeline["image/png"].startswith("iVBOR")
    assert graph["image/png"].startswith("iVBOR")


interrupts = pytest.mark.skipif(sys.platform == "win32", reason="it cannot interrupt an await")


@interrupts
@pytest.mark.parametrize(
    "cell",
    [
        "await hooked(wait_for_ever).backward()",
        "hooked(block_for_ever).backward_sync()",
        "await ag.compute(hooked(wait_for_ever).backward_sync)",
        "await ag.to_thread(hooked(wait_for_ever).backward_sync)",
        "loss = hooked(wait_for_ever)\nwith ag.no_grad():\n    await loss.backward()",
        "loss = hooked(block_for_ever)\nwith ag.no_grad():\n    loss.backward_sync()",
    ],
)
def test_an_interrupted_call_writes_nothing_and_the_next_one_works(kernel, cell):
    assert kernel.run(cell)["error"].startswith(("KeyboardInterrupt", "CancelledError"))

    kernel.value("while ag.open_calls(): await asyncio.sleep(0)")
    assert kernel.value("w.grad, ag.is_grad_enabled()") == "(None, True)"
    kernel.value("await (w * w).backward()\n(w * w).backward_sync()")
    assert kernel.value("w.grad.item()") == "12.0"


@interrupts
@pytest.mark.parametrize("call", ["await loss.backward()", "loss.backward_sync()"])
def test_interrupting_a_busy_loop_at_any_moment_leaves_whole_gradients(kernel, call):
    shown = kernel.run(f"""
        while True:
            loss = np.sum(np.ones((300, 300)) @ big) / 300 + w
            {call}
            if w.grad.item() == 3:
                print("now", flush=True)
    """)

    assert shown["error"].startswith(("KeyboardInterrupt", "CancelledError"))
    assert kernel.value("np.allclose(big.grad, w.grad), len(ag.open_calls())") == "(True, 0)"
    kernel.value("w.grad = None\nawait (w * w).backward()")
    assert kernel.value("w.grad.item()") == "6.0"


@interrupts
def test_a_background_call_outlives_other_cells_and_their_interruption(kernel):
    kernel.value("""
        entered, opened = asyncio.Event(), asyncio.Event()

        async def gate(grad):
            entered.set()
            await opened.wait()

        task = asyncio.create_task(hooked(gate).backward())
        _ = await entered.wait()
    """)
    assert kernel.run("await hooked(wait_for_ever).backward()")["error"]
    assert kernel.run("hooked(block_for_ever).backward_sync()")["error"]

    assert kernel.value("opened.set()\nawait task\nw.grad.item()") == "7.0"


def test_cells_draw_as_one_program_whether_or_not_they_await(kernel):
    kernel.value("await asyncio.sleep(0); ag.nn.manual_seed(0)")
    kernel.value("found = [ag.nn.generator().random()]")
    kernel.value("await asyncio.sleep(0); found.append(ag.nn.generator().random())")
    assert kernel.value("found == np.random.default_rng(0).random(2).tolist()") == "True"
