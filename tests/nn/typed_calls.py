"""Checked by mypy, and not run: calling a module has the signature of its `forward`."""

from typing import assert_type

from agrad import Tensor, nn


class Remote(nn.Module):
    async def forward(self, x: Tensor, *, tries: int = 1) -> list[Tensor]:
        return [x]


async def calls(x: Tensor) -> None:
    assert_type(nn.Linear(1, 1).snapshot().eval()(x), Tensor)
    assert_type(nn.Sequential(nn.Identity())(x), Tensor)
    assert_type(nn.LSTM(1, 1)(x), tuple[Tensor, tuple[Tensor, Tensor]])
    assert_type(await Remote()(x, tries=2), list[Tensor])
    nn.Identity()(x)
    nn.MSELoss()(x)  # type: ignore[call-arg]
