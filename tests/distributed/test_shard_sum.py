import tracemalloc

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Queue, futures_of, get_worker, wait

import agrad as ag
from agrad.distributed import sum_over
from tests.distributed import global_weights

DATA = np.random.default_rng(0).normal(size=(44, 3))


def loss_of(shard, w):
    return np.sum(np.tanh(shard * w) * shard)


def weights():
    return ag.tensor([0.1, -0.2, 0.3], requires_grad=True)


async def bits(client, shards, fn=loss_of):
    w = weights()
    loss = await sum_over(client, fn, shards, w)
    await loss.backward()
    return loss.item(), w.grad.tolist()


async def test_the_sum_and_its_gradient_match_one_process(client):
    w = weights()

    there = await sum_over(client, loss_of, np.split(DATA, 11), w * 2)
    here = loss_of(DATA, w * 2)

    assert there.item() == pytest.approx(here.item(), rel=1e-13)
    (got,), (expected,) = await ag.grad(there * there, w), await ag.grad(here * here, w)
    np.testing.assert_allclose(got, expected, rtol=1e-13)


async def test_the_bits_do_not_depend_on_the_kind_of_shard_or_where_it_is(client):
    arrays, lazy = np.split(DATA, 11), da.from_array(DATA, chunks=(4, 3))
    expected = await bits(client, arrays)

    assert await bits(client, lazy) == expected
    assert await bits(client, client.persist(lazy)) == expected
    assert await bits(client, map(dask.delayed, arrays)) == expected
    assert await bits(client, await client.scatter(arrays, hash=False)) == expected


async def test_parts_are_added_in_a_fixed_tree(client):
    parts = [1e16, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0]  # one by one, every 1 would be rounded away

    assert (await sum_over(client, float, parts)).item() == 1e16 + 4


async def test_the_blocks_of_two_arrays_can_be_paired(client):
    x, y, w = da.from_array(DATA, chunks=(11, 3)), da.arange(44, chunks=11), weights()
    shards = zip(x.to_delayed().flat, y.to_delayed().flat, strict=True)

    loss = await sum_over(client, lambda pair: np.sum(pair[0] * w * pair[1][:, None]), shards)
    await loss.backward()

    np.testing.assert_allclose(w.grad, np.arange(44) @ DATA)


@pytest.fixture
def no_stealing(cluster):
    """Whether an idle worker takes over a busy one's task depends on timing."""
    stealing = cluster.scheduler.extensions["stealing"]
    cluster.sync(stealing.stop)
    yield
    cluster.sync(stealing.start)


async def test_each_shard_is_visited_once_where_it_is(client, no_stealing):
    def noted(shard, w):
        Queue(name).put((int(shard[0]), get_worker().name))
        return np.sum(w) * shard[0]

    name = client.id
    visits = await Queue(name, client)
    shards = [client.submit(np.full, 10, float(i), workers=[i // 2]) for i in range(4)]
    await wait(shards)
    before = await client.who_has(shards)

    await bits(client, shards, noted)

    assert sorted(map(tuple, await visits.get(batch=True))) == [(0, 0), (1, 0), (2, 1), (3, 1)]
    assert await client.who_has(shards) == before


async def test_large_parameters_travel_once_and_the_client_holds_no_parts(client):
    w = ag.tensor(np.ones(1_500_000), requires_grad=True)  # above Dask's warning threshold
    size = w.numpy().nbytes

    tracemalloc.start()  # it counts the scheduler too, which is in this process
    try:
        loss = await sum_over(client, lambda shard, w: np.sum(w) * shard, [1.0] * 24, w)
        await loss.backward()
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert np.all(w.grad.numpy() == 24)
    assert peak < 8 * size


async def test_a_parameter_that_only_some_shards_use_gets_their_gradient(client):
    a, b, unused = weights(), weights(), weights()

    loss = await sum_over(
        client, lambda i, p: np.sum(p[i]) if i < 2 else 0, [0, 1, 1, 2], [a, b, unused]
    )
    await loss.backward()

    assert (a.grad.tolist(), b.grad.tolist(), unused.grad) == ([1] * 3, [2] * 3, None)


async def test_each_shard_has_draws_of_its_own_that_a_seed_repeats(client):
    def noisy(index, w):
        return w[index] * ag.nn.generator().random()

    ag.nn.manual_seed(1)
    first = await bits(client, range(3), noisy)
    ag.nn.manual_seed(1)

    assert await bits(client, range(3), noisy) == first
    assert len(set(first[1])) == 3


async def test_no_gradient_is_computed_under_no_grad(client):
    with ag.no_grad():
        loss = await sum_over(client, lambda _, w: int((w * 2).requires_grad), [0, 1], weights())

    assert (loss.item(), loss.requires_grad) == (0, False)


async def test_a_zero_gradient_contributes_zero_where_the_slope_is_infinite(client):
    w = weights()

    await (await sum_over(client, lambda x: np.sum(x * w), [np.inf])).backward(0.0)

    assert w.grad.tolist() == [0, 0, 0]


async def test_a_second_derivative_raises(client):
    w = weights()
    (slope,) = await ag.grad(await sum_over(client, loss_of, [DATA], w), w, create_graph=True)

    with pytest.raises(ag.NotDifferentiableError, match="no second derivative"):
        await np.sum(slope * w).backward()


async def test_gradients_that_would_be_lost_raise(client):
    with pytest.raises(ag.NotDifferentiableError, match="shard 1 holds a tensor"):
        await sum_over(client, np.sum, [DATA, (weights(),)])
    with pytest.raises(ag.NotDifferentiableError, match="a future holds a tensor"):
        await sum_over(client, np.sum, [client.submit(weights)])
    with pytest.raises(ag.NotDifferentiableError, match="lives on the worker"):
        await sum_over(client, global_weights.hidden, [np.ones(2)])


async def test_a_function_cannot_change_the_data_that_the_cluster_holds(client):
    data = client.persist(da.from_array(DATA, chunks=(22, 3)))

    with pytest.raises(ValueError, match="read-only"):
        await sum_over(client, lambda block: block.fill(0), data)
    assert all(block.all() for block in await client.gather(futures_of(data)))


async def test_an_error_names_its_shard(client):
    with pytest.raises(ZeroDivisionError, match="for shard 2"):
        await sum_over(client, lambda x: 1 / x, [1, 2, 0, 4])


async def test_bad_arguments_are_named(client):
    whole = da.ones(4, chunks=2)
    with pytest.raises(ValueError, match="at least one shard"):
        await sum_over(client, np.sum, [])
    with pytest.raises(TypeError, match="or a list, not set"):
        await sum_over(client, np.sum, {1, 2})
    for unsplit in (np.ones((8, 3)), ag.tensor(np.ones((8, 3)))):
        with pytest.raises(TypeError, match=r"np\.array_split"):
            await sum_over(client, np.mean, unsplit)
    with pytest.raises(ValueError, match="To pair the blocks"):
        await sum_over(client, np.sum, (whole, whole))
    with pytest.raises(ValueError, match=r"one real number, not float64 of shape \(2,\)"):
        await sum_over(client, np.negative, whole)
    with pytest.raises(TypeError, match="one real number, not NoneType"):
        await sum_over(client, lambda shard: None, whole)
