import json

import numpy as np
import pytest
import safetensors.numpy

import agrad as ag

INDEX = "model.safetensors.index.json"
FIRST, SECOND = (f"model-0000{n}-of-00002.safetensors" for n in (1, 2))
HOMES = {"z": SECOND, "b": FIRST, "a": SECOND}


def write_index(folder, homes, encoding="utf-8"):
    text = json.dumps({"metadata": {"total_size": 24}, "weight_map": homes}, indent=2)
    (folder / INDEX).write_text(text, encoding)


@pytest.fixture
def folder(tmp_path):
    for shard in (FIRST, SECOND):
        arrays = {name: np.array([ord(name)]) for name in HOMES if HOMES[name] == shard}
        safetensors.numpy.save_file(arrays, tmp_path / shard)
    write_index(tmp_path, HOMES)
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / f"._{INDEX}").write_bytes(bytes(9))
    return tmp_path


def letters(state):
    return "".join(f"{name}{chr(tensor.item())}" for name, tensor in state.items())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_shards_load_from_their_index_or_their_folder(folder, encoding):
    write_index(folder, HOMES, encoding)
    assert letters(ag.load(folder)) == letters(ag.load(folder / INDEX)) == "zzbbaa"


def test_shards_load_through_the_links_of_a_download_cache(folder):
    (snapshot := folder / "snapshot").mkdir()
    for number, name in enumerate((INDEX, FIRST, SECOND)):
        (snapshot / name).symlink_to((folder / name).rename(folder / f"blob{number}"))
    assert letters(ag.load(snapshot / INDEX)) == "zzbbaa"


@pytest.mark.parametrize("name", ["model.safetensors", "state.json"])
def test_a_file_that_is_not_sharded_loads_whatever_its_name(tmp_path, name):
    ag.save({"step": 1}, tmp_path / name)
    assert ag.load(tmp_path / name if name.endswith("json") else tmp_path) == {"step": 1}


@pytest.mark.parametrize(
    ("spoil", "error", "message"),
    [
        (lambda f: (f / SECOND).unlink(), FileNotFoundError, f"lacks {SECOND}"),
        (lambda f: (f / FIRST).write_bytes(b""), ValueError, f"{FIRST} is truncated"),
        (lambda f: (f / INDEX).unlink(), FileNotFoundError, r"no \*\.safetensors\.index"),
        (lambda f: (f / INDEX).write_text("{"), ValueError, "not the index"),
        (lambda f: write_index(f, HOMES | {"c": FIRST}), ValueError, f"`c` in {FIRST}"),
        (lambda f: write_index(f, {"b": f"../{FIRST}"}), ValueError, "outside its folder"),
        (lambda f: ag.save({}, f / "lora.safetensors"), ValueError, f"{INDEX}, lora"),
        (lambda f: [x.unlink() for x in f.glob("model*")], FileNotFoundError, r"no \.safetensors"),
    ],
)
def test_what_is_wrong_with_a_folder_is_named(folder, spoil, error, message):
    spoil(folder)
    with pytest.raises(error, match=message):
        ag.load(folder)


def test_an_index_that_lists_nothing_is_refused(folder):
    write_index(folder, {})
    with pytest.raises(ValueError, match='empty "weight_map"'):
        ag.load(folder / INDEX)


def test_an_unlisted_name_that_two_shards_hold_is_refused(folder):
    for shard in (FIRST, SECOND):
        ag.save(ag.load(folder / shard) | {"extra": np.array([len(shard)])}, folder / shard)
    with pytest.raises(ValueError, match="`extra` is in both"):
        ag.load(folder)
