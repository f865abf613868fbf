"""The verb that turns a cluster config into the files of Ray's launcher, KubeRay and Serve."""

from pathlib import Path
from typing import Annotated

import typer

from lipray.errors import LiprayError

app = typer.Typer(help="Set up a cluster.", no_args_is_help=True)


@app.command()
def render(
    cluster: Annotated[Path, typer.Argument(metavar="CLUSTER", help="A cluster config's YAML file.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the files go.")],
) -> None:
    """Write the configs for AWS, Kubernetes and Serve, as far as the cluster config has their settings."""
    from lipray.config.loading import load_cluster
    from lipray.deploy import files
    from lipray.storage import locate, publish

    rendered = {out / name: text for name, text in files.render(load_cluster(cluster)).items()}
    for path in rendered:
        if path.exists() and not path.read_bytes().startswith(files.HEADER.encode()):
            raise LiprayError(f"{path} was not written by this command; move it, or give another --out")
    for path, text in rendered.items():
        publish(locate(path), text.encode())
        print(path)
