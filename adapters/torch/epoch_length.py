"""Trainers count a loader's steps once, though with a `budget` each epoch has its own number."""

from shardfmt.errors import UsageError
from shardfmt.sampling.plan import Plan
from shardfmt.sampling.state import Timeline

from . import internals

_PROBLEM = "With a budget, each epoch of this loader has another number of steps, and {} would cut the longer ones."


def tell_epoch_length(loader: object, timeline: Timeline, plan: Plan) -> None:
    """Call it as a pass of this loader, or batch sampler, begins."""
    if not timeline.steps_vary(plan.options):
        return
    if internals.is_in_transformers_trainer():
        raise UsageError(f"{_PROBLEM.format('Trainer')} Leave it out, and give Trainer rows of sequences(whole=True).")
    if not internals.is_in_lightning_fit():
        return
    if not internals.set_lightning_epoch_length(loader, timeline.steps_in_epoch(plan.options, plan.epoch)):
        raise UsageError(
            f"{_PROBLEM.format('Lightning')} It can follow only a single training loader. To validate, leave out "
            "shuffle, weights and epoch_size. To train on several data sets, mix them in one loader."
        )
