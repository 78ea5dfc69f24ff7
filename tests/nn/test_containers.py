import asyncio

import numpy as np
import pytest

from agrad import nn


def linears(count):
    return [nn.Linear(1, 1, bias=False) for _ in range(count)]


def names(model):
    return [name for name, _ in model.named_children()]


def test_containers_index_and_name_their_modules():
    first, second = nn.Linear(2, 3), nn.ReLU()
    model = nn.Sequential({"dense": first}).append(second)
    assert (list(model), model[-1], list(model[:1])) == ([first, second], second, [first])
    assert list(model.state_dict()) == ["dense.weight", "dense.bias"]
    assert list(nn.ModuleList([second, first]).state_dict()) == ["1.weight", "1.bias"]
    assert "(dense): Linear(in_features=2, out_features=3, bias=True)" in repr(model)
    with pytest.raises(TypeError, match=r"nn\.ReLU\(\)"):
        nn.Sequential(nn.ReLU)


def test_the_state_of_a_slice_loads_back_into_the_same_layers():
    model = nn.Sequential(*linears(3))
    model.load_state_dict({key: [[9.0]] for key in model[1:].state_dict()}, strict=False)
    assert [layer.weight.item() == 9 for layer in model] == [False, True, True]


def test_append_replaces_no_layer():
    model = nn.Sequential(*linears(3))[1:].append(nn.ReLU())
    assert names(model) == ["1", "2", "3"]


@pytest.mark.parametrize("make", [nn.ModuleList, lambda layers: nn.Sequential(*layers)])
def test_removing_and_inserting_number_the_layers_again(make):
    a, b, c, d, e = layers = linears(5)
    model = make(layers)
    del model[0]
    del model[1:3]
    assert (list(model), names(model)) == ([b, e], ["0", "1"])
    assert model.insert(0, d).insert(-1, a).pop(1) is b
    assert (list(model.append(c)), names(model)) == ([d, a, e, c], ["0", "1", "2", "3"])
    with pytest.raises(IndexError, match=r"outside a \w+ of 4"):
        del model[4]


def test_removing_a_named_layer_keeps_the_other_names():
    model = nn.Sequential(dict(zip("abc", linears(3), strict=True)))
    del model[1]
    assert names(model) == ["a", "c"]


def test_a_name_is_used_once_and_hides_no_method():
    with pytest.raises(KeyError, match="two modules"):
        nn.Sequential(nn.ReLU(), {"0": nn.Tanh()})
    with pytest.raises(KeyError, match=r"Sequential\.forward"):
        nn.Sequential({"forward": nn.ReLU()})


async def test_a_sequential_with_async_modules_is_awaited():
    class Double(nn.Module):
        async def forward(self, x):
            await asyncio.sleep(0)
            return x * 2

    model = nn.Sequential(nn.ReLU(), Double(), nn.Sequential(Double()), *linears(1))
    await (await model(np.array([3.0]))).sum().backward()
    assert model[-1].weight.grad.item() == 12


def test_a_module_dict_is_a_dict_whose_modules_are_members():
    a, b, c = linears(3)
    heads = nn.ModuleDict({"a": a, "b": b})
    heads["c"], heads["a"] = c, b
    del heads["b"]
    assert (list(heads.items()), len(heads), "c" in heads) == ([("a", b), ("c", c)], 2, True)
    assert list(heads.state_dict()) == ["a.weight", "c.weight"]
    assert (heads.pop("c"), heads.a) == (c, b)


@pytest.mark.parametrize("key", ["train", "keys", "a.b", "", 3])
def test_a_module_dict_refuses_a_key_that_cannot_be_a_name_and_adds_nothing(key):
    heads = nn.ModuleDict()
    with pytest.raises((KeyError, TypeError), match=repr(str(key))):
        heads.update([("fine", nn.ReLU()), (key, nn.ReLU())])
    assert not heads
