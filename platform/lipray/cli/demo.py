"""The verb that shows the whole job on drawn faces."""

import threading
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from lipray.config.recipe import Recipe

CLIPS_SHOWN = 8


def demo(
    storage: Annotated[str, typer.Option(help="A directory or s3://bucket/prefix.")] = "runs",
    serve: Annotated[bool, typer.Option("--serve", help="Keep serving on port 8000 until Ctrl-C.")] = False,
) -> None:
    """Run the whole job on drawn talking faces. It needs no data."""
    from lipray.cli.run import run_stages
    from lipray.config.cluster import Cluster, TrainResources
    from lipray.progress import console
    from lipray.serving.server import serving
    from lipray.stages.runtime import one_session

    console.print("The faces in this demo are drawn, not filmed. Everything else is the real job.")
    recipe = _draw(storage)
    with one_session():
        # Sizing its workers makes even this small job use Ray Train, as a real one would.
        model = run_stages(recipe, Cluster(train=TrainResources(cpus_per_worker=1))).model
        console.print("Serving the model, and sending it held-out videos over HTTP.")
        with serving(model, Cluster(), port=8000 if serve else 0) as url:
            _read_held_out(recipe, url)
            print(
                "\nThis model reads drawn faces only. For real video, put your clips in a folder and run\n"
                "  lipray init FOLDER    then fill in its manifest.csv, and\n"
                "  lipray run FOLDER/recipe.yaml",
                flush=True,
            )
            if serve:
                console.print(f"Serving at {url} until Ctrl-C. The videos are beside {recipe.data.source}")
                threading.Event().wait()


def _draw(storage: str) -> "Recipe":
    """Put the corpus on the storage, where every worker can read it, unless it is there already."""
    from lipray.config.loading import load_recipe
    from lipray.corpora.drawn import draw_corpus
    from lipray.storage import locate, publish

    folder = locate(storage) / "drawn"
    manifest = folder / "manifest.csv"
    template = Path(str(files("lipray.cli") / "templates" / "demo.yaml"))
    recipe = load_recipe(template, [f"storage={storage}", f"data.source={manifest}"])
    if not manifest.exists():
        with TemporaryDirectory() as scratch:
            listing = draw_corpus(scratch)
            for path in [*Path(scratch).rglob("*.mp4"), listing]:
                publish(folder / path.relative_to(scratch).as_posix(), path.read_bytes())
    return recipe


def _read_held_out(recipe: "Recipe", url: str) -> None:
    import httpx

    from lipray.corpora import list_clips
    from lipray.evaluation.metrics import error_rate
    from lipray.storage import locate

    clips = [clip for clip in list_clips(recipe.data) if clip.split == "test"]
    texts: list[str] = []
    print(f"\n{'video':10}{'said':20}read by POST /v1/predict")
    with httpx.Client(base_url=url, timeout=60, trust_env=False) as client:
        for clip in clips:
            video = locate(clip.path)
            answer = client.post("/v1/predict", files={"file": video.read_bytes()}).raise_for_status().json()
            texts.append(answer["text"])
            if len(texts) <= CLIPS_SHOWN:
                print(f"{video.name:10}{clip.text:20}{answer['text']}", flush=True)
    right = 1 - error_rate("wer", [clip.text for clip in clips], texts)
    print(f"Over all {len(clips)} held-out videos, {right:.0%} of the words were read correctly.")
