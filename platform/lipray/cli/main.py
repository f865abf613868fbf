"""The `lipray` program."""

import atexit
import gc
import signal
import sys
from typing import Annotated

import typer

from lipray.cli import (
    cluster,
    crop,
    demo,
    evaluate,
    export,
    extract,
    fetch,
    init,
    models,
    predict,
    run,
    schemas,
    serve,
    transcribe,
)
from lipray.errors import LiprayError, s3_errors

app = typer.Typer(
    help="Lip reading from raw video to an HTTP endpoint, on Ray.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for verb in (
    demo.demo,
    init.init,
    run.run,
    extract.extract,
    run.train,
    run.tune,
    evaluate.evaluate,
    predict.predict,
    transcribe.transcribe,
    serve.serve,
    crop.crop,
    extract.clean,
    schemas.schemas,
):
    app.command()(verb)

fetch_app = typer.Typer(help="Download a corpus.", no_args_is_help=True)
fetch_app.command()(fetch.grid)
app.add_typer(fetch_app, name="fetch")
models.app.command()(export.export)
app.add_typer(models.app, name="models")
app.add_typer(cluster.app, name="cluster")


@app.callback(invoke_without_command=True)
def _options(show: Annotated[bool, typer.Option("--version", help="Show the version.")] = False) -> None:
    if show:
        from importlib.metadata import version

        print(f"lipray {version('lipray')}")
        raise typer.Exit


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it cleans up as Ctrl-C does
    # Importing torch and Ray makes a great many objects. Searching them for cycles, again and again as they
    # come and once more at exit, took a quarter of a short command.
    gc.set_threshold(5000, 10, 100)
    atexit.register(gc.freeze)
    try:
        with s3_errors():
            app(prog_name="lipray")
    except (LiprayError, OSError) as error:
        sys.exit(f"error: {error}")
