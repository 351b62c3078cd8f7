"""The command line. Commands import the models when they run, so that `--help` is instant."""

import functools
import gc
import io
import sys
import warnings
from typing import Annotated, Any

import typer

from .. import __version__
from . import families, fit, impute, inspect, use

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
for command in (
    inspect.demo,
    fit.fit,
    use.score,
    use.sample,
    impute.impute,
    use.transform,
    use.predict,
    families.contacts,
    families.mutants,
    families.export,
    families.import_,
    inspect.report,
    inspect.info,
):
    app.command(command.__name__.rstrip("_"))(command)


@app.callback(invoke_without_command=True)
def _overview(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    """Train Boltzmann machines on tables, images, spins and alignments, and use them.

    Start with `boltzkit demo`. Each command has its own --help, with examples.
    """
    if context.invoked_subcommand is None:
        print(__version__ if version else context.get_help())


@functools.cache
def _command() -> Any:
    return typer.main.get_command(app)


def _say(kind: str, message: object) -> None:
    print(f"{kind}: {' '.join(str(message).split())}", file=sys.stderr)


def run(arguments: list[str] | None = None) -> int:
    """The exit status. A user's mistake is one line on standard error."""

    def show(message: Any, *_: Any, **__: Any) -> None:
        _say("Warning", message)

    with warnings.catch_warnings():
        warnings.showwarning = show
        try:
            return int(_command()(arguments, prog_name="boltzkit", standalone_mode=False) or 0)
        except typer.TyperException as error:
            _say("Error", f"{error.format_message()} See --help.")
            return 2
        except OSError as error:
            _say("Error", f"{error.filename}: {error.strerror}." if error.filename else error)
        except ValueError as error:
            _say("Error", error)
        except MemoryError as error:
            advice = "Out of memory. Use fewer hidden units, or a smaller batch or sample."
            _say("Error", str(error) if type(error) is MemoryError and str(error) else advice)
    return 1


def main() -> None:
    # The libraries make many lasting objects. Searching those for cycles, while they load and
    # again at exit, would slow every short command.
    gc.set_threshold(200_000)
    if isinstance(sys.stdout, io.TextIOWrapper):  # The terminal may lack a letter of some name.
        sys.stdout.reconfigure(errors="backslashreplace")
    status = run()
    gc.freeze()
    sys.exit(status)
