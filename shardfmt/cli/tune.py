"""`shardfmt tune`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import click

import shardfmt
from shardfmt.cli.terminal import say
from shardfmt.errors import UsageError, needs_extra
from shardfmt.storage.location import shown
from shardfmt.storage.size import format_size

if TYPE_CHECKING:
    from shardfmt.cli.tune_trials import Trial


@click.command()
@click.argument("data")
@click.option("--batch-size", type=click.IntRange(1), default=256, show_default=True, help="As in training.")
@click.option("--image-size", type=click.IntRange(1), help="The side that images are resized to.")
@click.option("--fields", metavar="A,B", help="The fields that training reads.")
@click.option("--seconds", type=click.FloatRange(0), default=2.0, show_default=True, help="For each setting.")
@click.option("--torch", "with_torch", is_flag=True, help="Also try a PyTorch DataLoader's workers.")
@click.option(
    "--plot", metavar="[FILE]", is_flag=False, flag_value="tune.png", help="Draw a chart, to tune.png or FILE."
)
def tune(
    data: str,
    batch_size: int,
    image_size: int | None,
    fields: str | None,
    seconds: float,
    with_torch: bool,
    plot: str | None,
) -> None:
    """Find the fastest loader settings on this machine, and what limits them.

    \b
    Examples:
      shardfmt tune data/train
      shardfmt tune data/photos --batch-size 64 --image-size 224 --torch --plot
    """
    from shardfmt import kernel
    from shardfmt.cli import tune_trials

    given: dict[str, Any] = {"fields": fields and fields.split(","), "image_size": image_size}
    options = {name: value for name, value in given.items() if value}
    dataset = shardfmt.open(data, fields=options.get("fields"))
    if not len(dataset):
        raise UsageError(f"{shown(data)}: the data set is empty, so there is nothing to measure.")
    if plot:
        with needs_extra("plot", "--plot"):
            from matplotlib.figure import Figure
    say(f"kernel: {kernel.DESCRIPTION}")
    done = _table("Loader", tune_trials.loader_trials(dataset, {"batch_size": batch_size, **options}, seconds))
    if with_torch:
        done += _table("DataLoader", tune_trials.torch_trials(dataset, options, batch_size, seconds))
    winner = tune_trials.best(done)
    if plot:
        _draw(Figure(layout="constrained"), done, winner, plot)
    arguments = repr(shown(data)) + "".join(f", {name}={value!r}" for name, value in options.items())
    rest = f"batch_size={batch_size}, shuffle=True, {winner.label}"
    if "num_workers" in winner.settings:
        persistent = ", persistent_workers=True" if winner.settings["num_workers"] else ""
        line = f"torch.utils.data.DataLoader(adapters.torch.ShardDataset({arguments}), {rest}{persistent})"
    else:
        line = f"{'adapters.torch.ShardLoader' if with_torch else 'shardfmt.Loader'}({arguments}, {rest})"
    say(f"The bottleneck is {tune_trials.bottleneck(done[0])}", "Use:", f"loader = {line}")


def _table(title: str, running: Iterable[Trial]) -> list[Trial]:
    done: list[Trial] = []
    for trial in running:
        if not done:
            say(f"{title:<38}{'records/s':>12}{'memory':>12}")
        say(f"  {trial.label:<36}{trial.rate:>12,.0f}{format_size(trial.memory):>12}")
        done.append(trial)
    return done


def _draw(figure: Any, done: list[Trial], winner: Trial, path: str) -> None:
    figure.set_size_inches(10, 1.2 + 0.3 * len(done))
    labels = [t.label for t in done]
    colours = ["tab:orange" if t is winner else "tab:blue" for t in done]
    series = {"records a second": [t.rate for t in done], "private memory, MiB": [t.memory / 2**20 for t in done]}
    for axes, (title, values) in zip(figure.subplots(1, 2, sharey=True), series.items(), strict=True):
        axes.bar_label(axes.barh(range(len(done)), values, color=colours, tick_label=labels), fmt="{:,.0f}", padding=3)
        axes.set(title=title, xticks=[], xlim=(0, 1.25 * max(values)), ylim=(len(done) - 0.5, -0.5))
    try:
        figure.savefig(path)
    except ValueError as error:
        raise UsageError(f"{path}: {error}.") from error
