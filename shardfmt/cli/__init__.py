"""The `shardfmt` command.

A command imports what it needs only when it runs, so that `--help` is fast.
"""

import sys
import warnings

import click

import shardfmt
from shardfmt.arguments import in_command
from shardfmt.cli import commit, export, gc, head, info, merge, pack, repair, show, tune, verify
from shardfmt.cli.terminal import say
from shardfmt.errors import printable

_COMMANDS = [
    *(commit.commit, export.export, gc.gc, head.head, info.info, merge.merge),
    *(pack.pack, repair.repair, show.show, tune.tune, verify.verify),
]


@click.group(commands=_COMMANDS, context_settings={"help_option_names": ["-h", "--help"]}, invoke_without_command=True)
@click.option("--version", is_flag=True, help="Show the version and the kernel in use, and exit.")
def command(version: bool) -> None:
    """Pack training data once; read it fast and checked from PyTorch, Keras or JAX.

    \b
    Examples:
      shardfmt pack image=images.npy label=labels.npy -o data/train
      shardfmt info data/train
      shardfmt verify data/train
    """
    if version:
        from shardfmt import kernel

        say(f"shardfmt {shardfmt.__version__}", f"kernel: {kernel.DESCRIPTION}")
        raise click.exceptions.Exit
    click.get_current_context().with_resource(in_command())


def main() -> None:
    """Run the command. A user's mistake ends it with one line and status 1, or 2 if it is in the arguments."""
    warnings.formatwarning = lambda message, *_, **__: f"warning: {printable(str(message))}\n"
    try:
        sys.exit(command.main(sys.argv[1:] or ["--help"], prog_name="shardfmt", standalone_mode=False))
    except click.UsageError as error:
        where = error.ctx.command_path if error.ctx else "shardfmt"
        message = f'{error.format_message()} See "{where} --help".'
        status = 2
    except click.Abort:
        message = "interrupted."
        status = 130
    except (shardfmt.Error, OSError) as error:
        message = str(error)
        status = 1
    except MemoryError:
        message = "there is not enough memory for this input."
        status = 1
    say(f"error: {message}", err=True)
    sys.exit(status)
