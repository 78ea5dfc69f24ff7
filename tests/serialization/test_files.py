import json
import os
import pickle
import signal
import stat
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors
import safetensors.numpy

import agrad as ag
from agrad import nn
from tests.support import run_script

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX files and signals")

# Written once, by the first agrad that had this format. Never write it again.
FORMAT_1 = Path(__file__).parents[1] / "data" / "format_1.safetensors"
IN_FORMAT_1 = {
    "model": {"weight": np.float32([[0.5, -1.5]]), "bias": np.float32([1.5])},
    "optimizer": {
        "state": {
            0: {"momentum_buffer": np.float32([[1, 2]])},
            1: {"momentum_buffer": np.float32([1])},
        },
        "param_groups": [
            {
                "lr": 0.5,
                "momentum": 0.5,
                "dampening": 0.0,
                "weight_decay": 0.0,
                "nesterov": False,
                "maximize": False,
                "params": [0, 1],
            }
        ],
    },
    "arrays": [np.float16([0.25]), np.array(-7), np.array([True]), np.array([1 + 2j])],
    "other": (None, "naïve", 2**70, float("inf"), {}),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.safetensors"


def described(state):
    """Something that compares equal only if every type, dtype, shape and value does."""
    if isinstance(state, ag.Tensor | np.ndarray):
        return state.dtype.name, state.shape, repr(state.tolist())
    if isinstance(state, dict):
        return {key: described(value) for key, value in state.items()}
    if isinstance(state, list | tuple):
        return type(state)(map(described, state))
    return repr(state)


def test_a_stored_file_of_format_1_opens_whole_and_trains_on():
    state = ag.load(FORMAT_1)
    nn.set_rng_state(state.pop("random"))
    assert described(state) == described(IN_FORMAT_1)
    assert nn.generator().bit_generator.state == np.random.PCG64(5).state

    model = nn.Linear(2, 1)
    optimizer = ag.optim.SGD(model.parameters())
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    model([1.0, 2.0]).sum().backward_sync()
    optimizer.step()
    assert (model.weight.tolist(), model.bias.tolist()) == ([[-0.25, -3]], [0.75])


GRID = np.arange(12.0).reshape(3, 4)


@pytest.mark.parametrize(
    "state",
    [
        {},
        IN_FORMAT_1,
        {dtype: np.arange(3).astype(dtype) for dtype in "?bBhHiIlLefdFD"},
        {"transposed": GRID.T, "strided": GRID[::-1, ::2], "spread": np.broadcast_to(1.0, (2, 2))},
        {"big-endian": GRID.astype(">f4"), "empty": np.ones((0, 3)), "scalar": np.array(1j)},
        {"a.b": GRID, "a": {"b": GRID + 1}, "__metadata__": GRID + 2, 1: GRID, "1": -GRID},
        {"no complex": np.ones((0, 2), complex), "swapped": (GRID * 1j).astype(">c16")},
        {"nan": float("nan"), "recorded": ag.tensor(GRID, requires_grad=True) * 2},
    ],
)
def test_what_is_saved_comes_back(state, path):
    ag.save(state, path)
    assert described(ag.load(path)) == described(state)


def test_a_flat_state_is_a_plain_safetensors_file_with_a_version(path):
    ag.save({"w": ag.tensor(GRID).T}, str(path))
    assert safetensors.numpy.load_file(path)["w"].tolist() == GRID.T.tolist()
    with safetensors.safe_open(path, "numpy") as reader:
        assert reader.metadata() == {"format": "pt", "agrad_format": "1"}


def test_a_flat_state_keeps_its_order(path):
    state = {"z": np.int8([1]), "b": GRID, "a": np.float32([1])}
    ag.save(state, path)
    assert list(ag.load(path)) == list(state)


def test_tensors_that_another_tool_added_or_removed_do_not_upset_the_order(path):
    safetensors.numpy.save_file(
        dict.fromkeys("abc", GRID), path, {"agrad_order": '["c", "x", "a"]'}
    )
    assert list(ag.load(path)) == ["c", "a", "b"]


def test_bfloat16_is_saved(path):
    ag.save({"w": np.array(1.5, ml_dtypes.bfloat16)}, path)
    assert described(ag.load(path)) == described({"w": np.array(1.5, np.float32)})


def test_a_tilde_is_the_home_folder(path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(path.parent))
    ag.save({"step": 1}, f"~/{path.name}")
    assert ag.load(path) == ag.load(Path("~", path.name)) == {"step": 1}


@pytest.mark.parametrize("name", ["new/", "new/.", "new/.."])
def test_the_name_of_a_new_folder_makes_no_file(name, tmp_path):
    with pytest.raises(IsADirectoryError, match="names a folder"):
        ag.save({}, f"{tmp_path}/{name}")
    assert not list(tmp_path.iterdir())


def test_a_foreign_file_loads_with_bfloat16_widened(path):
    wide, rest = np.float32([1.5, 2.0**100]), {"half": np.float16([0.5]), "count": np.array(3)}
    safetensors.numpy.save_file({"brain": wide.astype(ml_dtypes.bfloat16), **rest}, path)
    assert described(ag.load(path)) == described({"brain": wide, **rest})


def test_a_file_that_is_cut_anywhere_is_refused(path):
    whole = FORMAT_1.read_bytes()
    for length in [*range(12), *range(12, len(whole), 97), len(whole) - 1]:
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match=r"state\.safetensors is truncated"):
            ag.load(path)


def zipped(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("model/data.pkl", pickle.dumps({}))


def with_metadata(**metadata):
    return lambda path: safetensors.numpy.save_file({"w": GRID}, path, metadata)


def quantised(path):
    header = json.dumps({"w": {"dtype": "F8_E4M3", "shape": [1], "data_offsets": [0, 1]}})
    path.write_bytes(len(header).to_bytes(8, "little") + header.encode() + b"\0")


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: path.write_bytes(pickle.dumps({"w": GRID})), "is a pickle"),
        (zipped, r"torch\.save"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"), "lfs pull"),
        (lambda path: path.write_text("<html>Not found</html>"), "not a safetensors file"),
        (with_metadata(agrad_format="2"), "format 2.*Upgrade"),
        (with_metadata(agrad_structure='{"dict": [["x", {"tensor": "x"}]]}'), "damaged"),
        (with_metadata(agrad_structure="{"), "damaged"),
        (quantised, "quantised to F8_E4M3"),
    ],
)
def test_a_bad_file_is_named_for_what_it_is(write, message, path):
    write(path)
    with pytest.raises(ValueError, match=message):
        ag.load(path)


def test_missing_files_and_folders_are_named(path):
    with pytest.raises(FileNotFoundError, match=path.name):
        ag.load(path)
    with pytest.raises(FileNotFoundError, match="folder does not exist"):
        ag.save({}, path / "inside")
    with pytest.raises(OSError, match="not a regular file"):
        ag.save({}, path.parent)


@pytest.mark.parametrize(
    ("state", "message"),
    [
        (nn.ReLU(), "state_dict"),
        ({"run": {"model": nn.ReLU()}}, "`run.model`.*state_dict"),
        ({"names": np.array(["a"])}, "astype"),
        ({"w": np.ones(2, ml_dtypes.float8_e5m2)}, "float8_e5m2.*astype"),
        ({"masked": np.ma.masked_less(GRID, 3)}, "MaskedArray"),
        ({(1, 2): GRID}, "strings or integers"),
    ],
)
def test_what_cannot_be_saved_leaves_the_old_file(state, message, path):
    ag.save({"old": 1}, path)
    with pytest.raises(TypeError, match=message):
        ag.save(state, path)
    assert ag.load(path) == {"old": 1}


SAVE_TOO_MUCH = """
    import resource, signal, sys
    import numpy as np
    from agrad import save

    signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[2]))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
    save({"new": np.ones(100_000)}, sys.argv[1])
"""


@posix
def test_a_process_that_dies_while_writing_leaves_the_old_file(path):
    ag.save({"old": 1}, path)
    assert run_script(SAVE_TOO_MUCH, path, "SIG_DFL").returncode == -signal.SIGXFSZ
    assert ag.load(path) == {"old": 1}


@posix
def test_a_full_disk_leaves_the_old_file_and_no_draft(path):
    ag.save({"old": 1}, path)
    assert "left as it was" in run_script(SAVE_TOO_MUCH, path, "SIG_IGN").stderr
    assert ag.load(path) == {"old": 1}
    assert list(path.parent.iterdir()) == [path]


@posix
def test_readers_see_whole_files_while_threads_save(path):
    def save_and_load(number):
        ag.save({"a": np.full(1000, number), "b": np.full(number + 1, number)}, path)
        state = ag.load(path)
        return set(state["a"].tolist() + state["b"].tolist()) == {len(state["b"]) - 1}

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(save_and_load, range(60)))


@posix
def test_saving_keeps_permissions_and_links(path):
    link = path.with_name("latest")
    ag.save({}, path)
    path.chmod(0o640)
    os.symlink(path, link)
    ag.save({"new": 1}, link)
    assert (ag.load(path), stat.S_IMODE(path.stat().st_mode)) == ({"new": 1}, 0o640)
    assert link.is_symlink()


@pytest.mark.parametrize("others", [{}, {"phase": ag.tensor(2j)}])
def test_a_loaded_tensor_without_axes_is_changed_in_place(others, tmp_path):
    state = {"scale": ag.tensor(3.0), **others}
    ag.save(state, tmp_path / "state")
    loaded = ag.load(tmp_path / "state")
    for tensor in loaded.values():
        tensor *= 2
    assert [x.item() for x in loaded.values()] == [2 * x.item() for x in state.values()]


@pytest.mark.parametrize("time", [np.datetime64(5, "ns"), np.timedelta64(5, "ns")])
def test_a_time_is_refused_and_not_saved_as_a_bare_number(time, tmp_path):
    with pytest.raises(TypeError, match="cannot save `time`"):
        ag.save({"time": time}, tmp_path / "state")


def test_a_tensor_that_another_tool_added_to_a_nested_state_is_kept(tmp_path):
    ag.save({"w": np.ones(1), "step": 3}, tmp_path / "state")
    with safetensors.safe_open(tmp_path / "state", "numpy") as reader:
        metadata = reader.metadata()
    safetensors.numpy.save_file({"w": np.ones(1), "b": np.ones(1)}, tmp_path / "more", metadata)
    assert list(ag.load(tmp_path / "more")) == ["w", "step", "b"]
