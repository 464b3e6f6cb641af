"""The `shardfmt` command.

A command imports what it needs only when it runs, so that help comes at once.
"""

import sys
import warnings

import click

import shardfmt
from shardfmt.cli import commit, export, gc, head, info, merge, pack, repair, show, tune, verify
from shardfmt.options import in_command

_COMMANDS = [
    *(commit.commit, export.export, gc.gc, head.head, info.info, merge.merge),
    *(pack.pack, repair.repair, show.show, tune.tune, verify.verify),
]


def _print_version(context: click.Context, _: click.Parameter, wanted: bool) -> None:
    if wanted and not context.resilient_parsing:
        from shardfmt import kernel

        click.echo(f"shardfmt {shardfmt.__version__}\nkernel: {kernel.DESCRIPTION}")
        context.exit()


@click.group(commands=_COMMANDS, context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_version,
    help="Show the version and the kernel in use, and exit.",
)
def command() -> None:
    """Pack training data once; read it fast and checked from PyTorch, Keras or JAX.

    \b
    Examples:
      shardfmt pack image=images.npy label=labels.npy -o data/train
      shardfmt info data/train
      shardfmt verify data/train
    """
    click.get_current_context().with_resource(in_command())


def main() -> None:
    """Run the command. A user's mistake ends it with one line and status 1, or 2 if it is in the arguments."""
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        status = command.main(sys.argv[1:] or ["--help"], prog_name="shardfmt", standalone_mode=False)
    except click.UsageError as error:
        where = error.ctx.command_path if error.ctx else "shardfmt"
        status = _report(f'{error.format_message()} See "{where} --help".', 2)
    except click.Abort:
        status = _report("interrupted.", 130)
    except (shardfmt.Error, OSError) as error:
        status = _report(str(error), 1)
    sys.exit(status)


def _report(message: str, status: int) -> int:
    click.echo(f"error: {message}", err=True)
    return status
