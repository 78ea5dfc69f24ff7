"""Losses as modules. `reduction` is "mean", "sum" or "none"."""

from __future__ import annotations

from agrad import Tensor
from agrad.nn import functional
from agrad.nn.layers.base import Layer
from agrad.primitives.operands import Operand


class _Loss(Layer):
    def __init__(self, *, reduction: str = "mean") -> None:
        if reduction not in ("mean", "sum", "none"):
            raise ValueError(
                f"{type(self).__name__} needs reduction to be 'mean', 'sum' or 'none', not "
                f"{reduction!r}."
            )
        self.reduction = reduction


class MSELoss(_Loss):
    """`functional.mse_loss` as a module."""

    def forward(self, input: Operand, target: Operand) -> Tensor:
        return functional.mse_loss(input, target, reduction=self.reduction)


class CrossEntropyLoss(_Loss):
    """`functional.cross_entropy` as a module, with `weight` as a buffer."""

    weight: Tensor | None

    def __init__(
        self,
        weight: Operand | None = None,
        *,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__(reduction=reduction)
        self.ignore_index, self.label_smoothing = ignore_index, label_smoothing
        self.register_buffer("weight", weight)

    def forward(self, input: Operand, target: Operand) -> Tensor:
        return functional.cross_entropy(
            input,
            target,
            self.weight,
            ignore_index=self.ignore_index,
            reduction=self.reduction,
            label_smoothing=self.label_smoothing,
        )


class BCEWithLogitsLoss(_Loss):
    """`functional.binary_cross_entropy_with_logits` as a module, with its weights as buffers."""

    weight: Tensor | None
    pos_weight: Tensor | None

    def __init__(
        self,
        weight: Operand | None = None,
        *,
        reduction: str = "mean",
        pos_weight: Operand | None = None,
    ) -> None:
        super().__init__(reduction=reduction)
        self.register_buffer("weight", weight)
        self.register_buffer("pos_weight", pos_weight)

    def forward(self, input: Operand, target: Operand) -> Tensor:
        return functional.binary_cross_entropy_with_logits(
            input, target, self.weight, reduction=self.reduction, pos_weight=self.pos_weight
        )
