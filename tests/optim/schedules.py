"""Schedules that agrad and PyTorch can both build, as `make(library, optimizer)`."""


def plain(name, *args):
    return lambda library, optimizer: getattr(library.optim.lr_scheduler, name)(optimizer, *args)


def in_turn(milestones, *parts):
    def make(library, optimizer):
        schedulers = [part(library, optimizer) for part in parts]
        return library.optim.lr_scheduler.SequentialLR(optimizer, schedulers, milestones)

    return make


WARM_UP = plain("LinearLR", 0.1, 1.0, 4)
SCHEDULES = {
    "lambda": plain("LambdaLR", lambda epoch: 1 / (1 + epoch)),
    "step": plain("StepLR", 4, 0.5),
    "linear": plain("LinearLR"),
    "linear to zero": plain("LinearLR", 1.0, 0.0, 12),
    "cosine": plain("CosineAnnealingLR", 6, 1e-4),
    "warm-up, cosine": in_turn([4], WARM_UP, plain("CosineAnnealingLR", 20)),
    "three": in_turn([3, 9], WARM_UP, plain("StepLR", 2), plain("LambdaLR", lambda n: 0.9**n)),
}
