"""The `shardfmt` command."""

import importlib
import pkgutil
import sys
import warnings

import click

import shardfmt


def _commands() -> list[click.Command]:
    """Each module of this package that has a command of its own name."""
    names = [module.name for module in pkgutil.iter_modules(__path__)]
    found = [getattr(importlib.import_module(f"{__name__}.{name}"), name, None) for name in names]
    return [command for command in found if isinstance(command, click.Command)]


@click.group(commands=_commands(), context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(shardfmt.__version__, message="shardfmt %(version)s")
def command() -> None:
    """Pack training data once; read it fast and checked from PyTorch, Keras or JAX.

    \b
    Examples:
      shardfmt pack image=images.npy label=labels.npy -o data/train
      shardfmt info data/train
      shardfmt verify data/train
    """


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
