import copy
import pickle

import numpy as np
import pytest

import agrad as ag
from agrad import nn


class Tied(nn.Module):
    def __init__(self):
        self.table = nn.Embedding(3, 2)
        self.layers = [nn.LayerNorm(2), {"drop": nn.Dropout()}]
        self.head = nn.Linear(2, 3, bias=False)
        self.head.weight = self.table.weight
        self.gain = nn.Parameter(1.0)
        self.register_buffer("count", np.array([7]))
        self.register_buffer("scratch", np.zeros(2), persistent=False)


def values(model):
    return {name: tensor.tolist() for name, tensor in model.state_dict().items()}


def test_parameters_are_found_in_lists_and_a_tied_one_is_listed_once():
    names = ["gain", "table.weight", "layers.0.weight", "layers.0.bias"]
    assert [name for name, _ in Tied().named_parameters()] == names
    assert list(Tied().state_dict()) == ["gain", "count", *names[1:], "head.weight"]


def test_eval_and_freezing_reach_every_layer():
    model = Tied().eval().requires_grad_(False)
    assert not any(module.training for module in model.modules())
    assert not any(parameter.requires_grad for parameter in model.parameters())
    assert model.layers[1]["drop"](np.ones(50)).tolist() == [1] * 50
    assert 0 in model.train().layers[1]["drop"](np.ones(50)).tolist()


def test_a_state_dict_never_changes():
    model = Tied()
    state = model.state_dict()
    with ag.no_grad():
        model.gain += 1
    assert (state["gain"].item(), model.gain.item()) == (1, 2)


def test_loading_keeps_the_parameters_their_dtypes_and_their_ties():
    source, model = Tied(), Tied()
    parameters = list(model.parameters())
    state = source.state_dict()
    state["head.weight"] = state.pop("table.weight").numpy().astype(float)
    assert model.load_state_dict(state) == ([], [])
    assert values(model) == values(source)
    assert all(
        a is b and a.requires_grad for a, b in zip(parameters, model.parameters(), strict=True)
    )
    assert model.head.weight.dtype == np.float32


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"layers.0.bias": None}, "Missing keys: layers.0.bias"),
        ({"extra": np.ones(1)}, "Unexpected keys: extra"),
        ({"head.weight": np.ones((2, 3))}, r"\(2, 3\), where \(3, 2\).*transposed"),
        ({"head.weight": np.ones((3, 2))}, "one tensor here"),
        ({"count": np.array([0.5])}, "does not fit in int64"),
        ({"layers.0.bias": "text"}, "layers.0.bias"),
    ],
)
def test_a_state_that_does_not_fit_changes_nothing(change, message):
    model = Tied()
    before = values(model)
    state = {name: x for name, x in (Tied().state_dict() | change).items() if x is not None}
    with pytest.raises(RuntimeError, match=message):
        model.load_state_dict(state)
    assert values(model) == before


def test_a_lenient_load_reports_what_it_passed_over():
    model = nn.Linear(1, 1)
    assert model.load_state_dict({"bias": [3.0], "x": 1}, strict=False) == (["weight"], ["x"])
    assert model.bias.tolist() == [3]


def test_a_path_is_no_state_dict():
    with pytest.raises(TypeError, match=r"ag\.load"):
        Tied().load_state_dict("model.safetensors")


def test_a_parameter_cannot_be_replaced_by_a_plain_tensor():
    model = Tied()
    with pytest.raises(TypeError, match="no longer be trained"):
        model.gain = model.gain * 2


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_has_parameters_of_its_own_with_the_same_ties(clone):
    model = Tied()
    twin = clone(model)
    twin.head(np.ones(2)).sum().backward_sync()
    assert values(twin) == values(model)
    assert twin.table.weight.grad is not None
    assert model.table.weight.grad is None


async def test_forward_may_be_async():
    class Threaded(nn.Linear):
        async def forward(self, x):
            return await ag.to_thread(super().forward, x)

    model = Threaded(2, 1)
    await (await model([3.0, 4.0])).sum().backward()
    assert model.weight.grad.tolist() == [[3, 4]]
    model.zero_grad()
    assert model.weight.grad is None


def test_a_module_may_refer_to_its_owner():
    model = nn.Sequential(nn.Sequential(nn.Linear(1, 1)), nn.Dropout())
    model[0][0].owners = [model, model[0]]
    visited = []
    assert list(model.eval().apply(visited.append).state_dict()) == ["0.0.weight", "0.0.bias"]
    assert visited == [model[0][0], model[0], model[1], model]
    assert not any(module.training for module in model.modules())
    assert repr(model).count("Linear") == 1


def test_a_layers_own_train_method_is_called():
    class AlwaysOn(nn.Dropout):
        def train(self, mode=True):
            return super().train(True)

    assert nn.Sequential(AlwaysOn()).eval()[0].training


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_parameter_takes_attributes_and_keeps_them(clone):
    weight = nn.Parameter([1.0])
    weight.no_decay = True
    assert clone(weight).no_decay


def test_assigning_to_a_parameters_data_is_refused():
    with pytest.raises(AttributeError, match="assign"):
        nn.Parameter([1.0]).data = np.zeros(1)


def test_writing_to_a_state_dict_changes_no_model():
    model = Tied()
    before, state = values(model), model.state_dict()
    state["count"][0] = 1
    state["table.weight"] *= 0
    assert values(model) == before


@pytest.mark.parametrize("view", [lambda t: t[:2], lambda t: np.broadcast_to(t[0], (2, 2))])
def test_a_buffer_that_is_a_view_loads_like_any_other(view):
    table, model = ag.zeros((4, 2)), nn.Module()
    model.w = nn.Parameter(np.zeros(2))
    model.register_buffer("positions", view(table))
    model.load_state_dict({"w": np.ones(2), "positions": np.ones((2, 2))})
    assert values(model) == {"w": [1, 1], "positions": [[1, 1], [1, 1]]}
    assert not table.any()


def test_ctrl_c_during_a_load_leaves_no_half_model():
    interrupts = [KeyboardInterrupt]

    class Interrupted(nn.Parameter):
        def assign(self, *args, **kwargs):
            if interrupts:
                raise interrupts.pop()
            return super().assign(*args, **kwargs)

    model = nn.Module()
    model.a, model.b = nn.Parameter(0.0), Interrupted(0.0)
    with pytest.raises(KeyboardInterrupt):
        model.load_state_dict({"a": 1.0, "b": 1.0})
    assert values(model) == {"a": 1, "b": 1}


def test_buffers_are_listed_whether_saved_or_not():
    assert [name for name, _ in nn.Sequential(Tied()).named_buffers()] == ["0.count", "0.scratch"]


def test_astype_converts_floats_and_keeps_ties_gradients_and_the_optimiser():
    model = Tied()
    optimizer = ag.optim.Adam(model.parameters(), 0.5)
    for dtype in (np.float64, np.float32, np.float16):
        model.head(np.ones(2, np.float32)).sum().backward_sync()
        before = model.astype(dtype).head.weight.numpy()
        assert {x.dtype for x in (*model.parameters(), model.scratch)} == {np.dtype(dtype)}
        assert model.table.weight.grad.dtype == dtype
        model.head(np.ones(2, dtype)).sum().backward_sync()
        assert model.table.weight.grad.tolist() == [[2, 2]] * 3
        optimizer.step()
        np.testing.assert_allclose(model.table.weight.numpy(), before - 0.5, atol=0.01)
        assert (model.head.weight.dtype, model.count.dtype) == (dtype, np.int64)


def test_astype_refuses_integers():
    with pytest.raises(TypeError, match="float dtype"):
        Tied().astype(int)


def test_a_convolutional_network_learns_to_tell_rows_from_columns():
    nn.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(1, 4, 3, padding="same"),
        nn.SiLU(),
        nn.MaxPool2d(2),
        nn.AvgPool2d(2),
        nn.Flatten(),
        nn.Linear(4, 2),
    )
    rows = np.repeat(np.eye(4, dtype=np.float32)[:, None, :, None], 4, axis=3)
    images, labels = np.concatenate([rows, rows.mT]), np.repeat([0, 1], 4)
    optimizer = ag.optim.Adam(model.parameters(), 0.05)
    for _ in range(40):
        nn.functional.cross_entropy(model(images), labels).backward_sync()
        optimizer.step()
    assert model(images).dtype == np.float32
    assert model(images).numpy().argmax(1).tolist() == labels.tolist()


def test_a_whole_checkpoint_is_told_where_the_weights_are():
    model = Tied()
    with pytest.raises(RuntimeError, match=r"pass state\['net'\]"):
        model.load_state_dict({"epoch": 1, "options": {"lr": 1}, "net": model.state_dict()})


def test_strict_false_is_advised_only_if_it_would_load_something():
    with pytest.raises(RuntimeError, match="strict=False"):
        Tied().load_state_dict({"gain": 2.0})
    with pytest.raises(RuntimeError, match="No key matches") as caught:
        Tied().load_state_dict(nn.Linear(2, 2).state_dict())
    assert "strict" not in str(caught.value)


@pytest.mark.parametrize(
    ("layer", "sizes", "error", "message"),
    [
        (nn.Linear, (-1, 2), ValueError, "in_features must be 0 or more"),
        (nn.Linear, (4, 4 / 2), TypeError, "out_features must be a whole number"),
        (nn.Embedding, (4, 2.0), TypeError, "embedding_dim must be a whole number"),
        (nn.Conv2d, (-1, 2, 3), ValueError, "in_channels must be 0 or more"),
    ],
)
def test_a_layer_names_the_size_that_is_wrong(layer, sizes, error, message):
    with pytest.raises(error, match=message):
        layer(*sizes)


def test_images_with_their_channels_last_are_told_the_order():
    with pytest.raises(ValueError, match=r"\(2, 8, 8, 1\).*height and the width come last"):
        nn.Conv2d(1, 2, 3)(np.ones((2, 8, 8, 1)))


def test_a_buffer_that_was_computed_as_a_scalar_changes_in_place():
    model, total = nn.Module(), ag.tensor([1.0, 2.0]).sum()
    model.register_buffer("registered", total)
    model.register_buffer("assigned", None)
    model.assigned = total * 2
    for buffer in model.buffers():
        buffer *= 10
    assert (model.registered.item(), model.assigned.item(), total.item()) == (30, 60, 3)


@pytest.mark.parametrize(
    "layers",
    [
        lambda: {1: nn.Linear(1, 1), "1": nn.Linear(1, 1)},
        lambda: nn.Sequential({"a": nn.Sequential(nn.Linear(1, 1)), "a.0": nn.Linear(1, 1)}),
    ],
)
def test_a_state_dict_refuses_two_tensors_of_one_name(layers):
    model = nn.Module()
    model.layers = layers()
    with pytest.raises(ValueError, match="both named"):
        model.state_dict()
