"""What a trace and a graph look like: the summary, the export, the timeline and `draw`."""

import asyncio
import itertools
import json
import subprocess
import sys
import threading
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from matplotlib.patches import FancyArrowPatch, FancyBboxPatch

import agrad as ag
from agrad.diagnostics.events import Event, into_rows, summarize
from agrad.diagnostics.timeline import draw_timeline

AWKWARD = ["a$b$<i>", r"$\frac$", '"&amp;\\N', "_größe"]


def event(start, end, name="op", call=0, depth=0, thread="main", pooled=False):
    return Event(call, depth, name, thread, pooled, start, end)


def function(name, backward=lambda ctx, grad: grad):
    methods = {"forward": staticmethod(lambda ctx, x: x), "backward": staticmethod(backward)}
    return type(name, (ag.Function,), methods).apply


def leaf(shape=()):
    return ag.tensor(np.ones(shape), requires_grad=True)


def svg_texts(picture, tmp_path):
    """The text of a picture as it is saved. Mathematics would come out in several pieces."""
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        picture.savefig(tmp_path / "picture.svg")
    return [
        text.text for text in ElementTree.parse(tmp_path / "picture.svg").iterfind(".//{*}text")
    ]


def bars(picture):
    """The left edge, right edge and row of each bar of a timeline, with its colour."""
    drawn = picture.axes[0].collections[0]
    boxes = [path.get_extents() for path in drawn.get_paths()]
    return [
        (box.x0, box.x1, (box.y0 + box.y1) / 2, tuple(colour))
        for box, colour in zip(boxes, drawn.get_facecolors(), strict=True)
    ]


def links(picture):
    """The arrows of a drawn graph, by the titles of the boxes that they touch."""
    (axes,) = picture.axes
    boxes = [patch.get_bbox() for patch in axes.patches if isinstance(patch, FancyBboxPatch)]

    def title(point):
        (box,) = [box for box in boxes if box.padded(2).contains(*point)]
        return next(text.get_text() for text in axes.texts if box.contains(*text.get_position()))

    arrows = [patch._path_original for patch in axes.patches if isinstance(patch, FancyArrowPatch)]
    return sorted((title(arrow.vertices[0]), title(arrow.vertices[-1])) for arrow in arrows)


def test_the_summary_adds_up_each_op_and_puts_the_slowest_first():
    events = [
        event(0, 0.001, "add"),
        event(0, 0.002, "matmul", pooled=True),
        event(1, 1.004, "matmul"),
    ]
    assert [line.split() for line in summarize(events).splitlines()[1:]] == [
        ["matmul", "2", "1", "6.000", "3.000", "4.000"],
        ["add", "1", "0", "1.000", "1.000", "1.000"],
    ]


def test_an_empty_trace_says_what_to_do(tmp_path):
    with ag.profile() as trace:
        pass
    trace.export_chrome_trace(tmp_path / "trace.json")

    assert "inside the `with ag.profile()` block" in svg_texts(trace.timeline(), tmp_path)[0]
    assert len(trace.summary().splitlines()) == 1
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"]


def test_events_share_a_row_unless_they_overlap():
    a, b, c, d = event(0, 3), event(1, 2), event(2, 5), event(4, 6)
    assert into_rows([d, c, b, a]) == [[a, d], [b, c]]


@pytest.mark.parametrize("name", AWKWARD)
def test_the_export_keeps_every_event_and_gives_overlapping_ones_a_track_each(name, tmp_path):
    both = asyncio.Barrier(2)

    async def meet(ctx, grad):
        await both.wait()
        return grad

    w, apply = leaf(), function(name, meet)
    with ag.profile() as trace:
        (apply(w) + apply(w)).backward_sync()
    trace.export_chrome_trace(tmp_path / "trace.json")

    records = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    tracks = {r["tid"]: r["args"]["name"] for r in records if r["name"] == "thread_name"}
    slices = sorted((r for r in records if r["ph"] == "X"), key=lambda r: r["ts"])
    assert [(r["name"], r["ts"], r["dur"], r["args"]) for r in slices] == [
        (e.name, e.start * 1e6, (e.end - e.start) * 1e6, {"call": 0, "depth": 0})
        for e in trace.events
    ]
    thread = threading.current_thread().name
    assert [tracks[r["tid"]] for r in slices if r["name"] == name] == [thread, f"{thread} (2)"]


def test_a_timeline_has_a_lane_per_thread_a_row_per_depth_and_a_colour_per_call():
    picture = draw_timeline(
        [
            event(0.003, 0.004, thread="worker", pooled=True),
            event(0, 0.001),
            event(0.001, 0.002, call=1, depth=1),
        ]
    )
    (axes,), (outer, nested, pooled) = picture.axes, bars(picture)

    assert [label.get_text() for label in axes.get_yticklabels()] == ["main", "worker"]
    depths = [label.get_text() for label in axes.child_axes[0].get_yticklabels()]
    assert depths == ["depth 0", "depth 1", "depth 0"]
    assert [outer[:2], nested[:2], pooled[:2]] == [(0, 1), (1, 2), (3, 4)]
    assert outer[2] < nested[2] < pooled[2]
    assert outer[3] == pooled[3] != nested[3]


def test_a_timeline_of_any_depth_and_any_number_of_threads_fits_on_a_page():
    events = [event(i, 2000 - i, call=i, depth=i) for i in range(300)]
    events += [event(i, i + 1, thread=f"thread {i}") for i in range(300)]
    picture = draw_timeline(events)

    assert len(bars(picture)) == len(events)
    assert picture.get_figheight() < 10


def test_a_node_that_was_cancelled_is_marked(run, tmp_path):
    async def cancel_midway():
        async def wait(ctx, grad):
            call.cancel()
            await asyncio.Future()

        with ag.profile() as trace:
            call = asyncio.create_task((function("Wait", wait)(leaf()) * 2).backward())
            await asyncio.wait([call])
        return trace

    picture = run(cancel_midway()).timeline()

    assert len(bars(picture)) == len(picture.axes[0].collections[1].get_offsets()) == 1
    assert "did not end" in svg_texts(picture, tmp_path)


@pytest.mark.parametrize("name", AWKWARD)
def test_names_that_users_chose_stay_text(name, tmp_path):
    w = leaf()
    assert svg_texts(draw_timeline([event(0, 1, name, thread=name)]), tmp_path).count(name) == 2
    assert svg_texts(ag.draw(function(name)(w), {name: w}), tmp_path).count(name) == 2


def test_a_graph_is_drawn_from_its_leaves_down_even_after_backward(tmp_path):
    w, b = leaf((3, 2)), leaf(2)
    hidden = np.tanh(np.ones((4, 3)) @ w + b)
    loss = np.sum(hidden * hidden)
    loss.backward_sync()
    picture = ag.draw(loss, [("w", w), ("h", hidden)])

    chain = ["w", "matmul", "add", "h = tanh", "multiply", "sum"]
    assert links(picture) == sorted([*itertools.pairwise(chain), ("leaf", "add")])
    assert "(3, 2) float64" in svg_texts(picture, tmp_path)


def test_a_leaf_that_was_updated_keeps_one_box_and_its_name():
    w = leaf()
    before = np.exp(w)
    with ag.no_grad():
        w -= 1

    assert links(ag.draw(before + w, {"w": w})) == [("exp", "add"), ("w", "add"), ("w", "exp")]


def test_the_far_part_of_a_large_graph_is_counted_in_one_box(tmp_path):
    h = w = leaf()
    for _ in range(2000):
        h = np.tanh(h * w)
    picture = ag.draw(h, {"w": w}, max_nodes=5)

    rest = "3,996 more nodes"
    assert svg_texts(picture, tmp_path)[-3:] == [rest, "1,998 tanh", "1,998 multiply"]
    assert {(rest, "multiply"), ("w", rest)} <= set(links(picture))


def test_a_skip_connection_draws_no_circle_through_the_far_part():
    h = leaf()
    for _ in range(20):
        h = h + np.exp(np.sin(np.cos(h)))

    rest = "78 more nodes"
    assert links(ag.draw(h, max_nodes=3)) == [
        (rest, "add"),
        (rest, "sin"),
        ("exp", "add"),
        ("sin", "exp"),
    ]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ag.draw(np.ones(2)), TypeError, "takes a tensor"),
        (lambda: ag.draw(ag.tensor(1.0)), ValueError, "requires_grad=True"),
        (lambda: ag.draw(leaf(), [leaf(2)]), TypeError, "named_parameters"),
        (lambda: ag.draw(leaf(), max_nodes=-1), ValueError, "max_nodes"),
    ],
)
def test_draw_names_what_is_wrong_with_its_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_without_matplotlib_only_pictures_fail_and_they_name_the_extra():
    program = """
import sys
sys.modules["matplotlib"] = None
import agrad as ag
w = ag.tensor(1.0, requires_grad=True)
with ag.profile() as trace:
    (w * 2).backward_sync()
print(trace._repr_mimebundle_()["text/plain"])
for picture in (trace.timeline, lambda: ag.draw(w)):
    try:
        picture()
    except ImportError as error:
        print(error)
"""
    shown = subprocess.check_output([sys.executable, "-c", program], text=True)

    assert "multiply" in shown
    assert shown.count('pip install ".[plot]"') == 3
