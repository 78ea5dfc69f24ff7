"""The service's model, and all that is done with it."""

import numpy as np

import agrad as ag
from agrad import nn
from agrad.nn import functional as F

from .images import INK, Array, digits

MAX_STALENESS = 4  # updates that a gradient may lag behind the weights
ONLINE_RATE, WARM_UP_RATE = 0.03, 0.2  # gradients that lag overshoot, so they get a lower rate
BATCH = 32
MAX_CORRECTIONS = 32  # that are remembered; the oldest goes first
CORRECTION_WEIGHT = 1 / BATCH  # each counts as one more example; more costs accuracy
SETTLING_STEPS = 40
CONFIDENT, MAX_CORRECTION_STEPS = 0.8, 200
PATH_STEPS = 128  # of integrated gradients


class Classifier:
    """Any number of tasks may share one, with no lock.

    Its plain methods are meant for `ag.compute`, which lets other tasks run between their ops.
    Those tasks may change the weights, so each forward pass goes through a snapshot.
    """

    def __init__(self) -> None:
        nn.manual_seed(0)
        self.network = nn.Sequential(
            nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 10)
        )
        self.optimizer = ag.optim.SGD(self.network.parameters(), lr=ONLINE_RATE)
        self.updates = 0
        self.corrections: dict[tuple[float, ...], int] = {}  # the label of each corrected image

    def logits(self, images: Array | ag.Tensor, frozen: bool = False) -> ag.Tensor:
        network = self.network.snapshot()
        if frozen:  # its weights become constants, which no later step can make stale
            network.requires_grad_(False)
        return network((images / INK).astype(np.float32))

    @ag.no_grad
    def predict(self, images: Array) -> Array:
        return F.softmax(self.logits(images), -1).numpy()

    def accuracy(self) -> float:
        _, (images, labels) = digits()
        return float(np.mean(self.predict(images).argmax(axis=1) == labels))

    def learn(self, images: Array, labels: Array) -> tuple[float, int]:
        """Take one step on these examples. Returns their loss before it, and its number."""
        corrected, answers = self._corrected()  # every step rehearses them, so none undoes them
        count = len(labels)
        images, labels = np.concatenate([images, corrected]), np.concatenate([labels, answers])
        while True:
            losses = F.cross_entropy(self.logits(images), labels, reduction="none")
            loss = losses[:count].mean()
            total = loss + CORRECTION_WEIGHT * losses[count:].sum()
            try:
                total.backward_sync(max_staleness=MAX_STALENESS)
            except ag.StaleGraphError:
                continue  # too many requests overtook this one; it has written nothing
            # No op since the commit, so no other task has run, and no cancellation has come: the
            # step takes this gradient and no other. Once it has, it completes.
            number = self.updates = self.updates + 1
            self.optimizer.step()
            return loss.item(), number

    def correct(self, image: Array, label: int) -> int:
        """Remember this label, and learn until it holds. Returns the number of steps taken."""
        key = tuple(image.tolist())
        self.corrections.pop(key, None)
        self.corrections[key] = label
        if len(self.corrections) > MAX_CORRECTIONS:
            del self.corrections[next(iter(self.corrections))]

        # Steps on the corrections alone would make it forget the other digits. Even so it
        # overshoots, and the steps after the label first holds win that accuracy back.
        (images, labels), _ = digits()
        rng, held = np.random.default_rng(self.updates), 0
        for step in range(MAX_CORRECTION_STEPS):
            rows = rng.integers(len(labels), size=BATCH)
            batch, answers = images[rows], labels[rows]
            if not self._holds(image, label):
                batch[0], answers[0] = image, label
            elif step == 0 or (held := held + 1) > SETTLING_STEPS:
                return step
            self.learn(batch, answers)
        return MAX_CORRECTION_STEPS

    def explain(self, image: Array, label: int) -> tuple[Array, Array]:
        """Integrated gradients: each pixel's share of what the image adds to a blank's logit.

        It also returns that gain. It reads no value and touches no `.grad`, so it can be batched.
        """

        def total_and_gain(path: ag.Tensor) -> tuple[ag.Tensor, ag.Tensor]:
            scores = self.logits(path, frozen=True)[:, label]
            return scores.sum(), scores[-1] - scores[0]

        midpoints = (np.arange(PATH_STEPS) + 0.5) / PATH_STEPS
        path = np.outer([0, *midpoints, 1], image)
        slopes, gain = ag.func.grad(total_and_gain, has_aux=True)(path)
        return image * slopes[1:-1].mean(axis=0), gain

    def warm_up(self, epochs: int) -> None:
        (images, labels), _ = digits()
        for epoch in range(1, epochs + 1):
            self.optimizer.param_groups[0]["lr"] = WARM_UP_RATE if epoch < epochs else ONLINE_RATE
            for start in range(0, len(labels), BATCH):
                self.learn(images[start : start + BATCH], labels[start : start + BATCH])
        self.updates = 0

    def _corrected(self) -> tuple[Array, Array]:
        images, labels = list(self.corrections), list(self.corrections.values())
        return np.reshape(images, (-1, 64)), np.array(labels, int)

    def _holds(self, image: Array, label: int) -> bool:
        """Whether it is confident of this label, and still reads every other correction right."""
        corrected, answers = self._corrected()
        probabilities = self.predict(np.vstack([image, corrected]))
        others_hold = np.array_equal(probabilities[1:].argmax(axis=1), answers)
        return probabilities[0, label] >= CONFIDENT and others_hold
