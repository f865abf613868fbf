"""The verb that scores a model and writes its report."""

import json
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from lipray.cli.options import ClusterOption, JsonOption, RecipeArgument, SetOption, TrustOption, load_job
from lipray.errors import LiprayError

if TYPE_CHECKING:
    from upath import UPath

    from lipray.config.recipe import Recipe


def evaluate(
    recipe: RecipeArgument,
    model: Annotated[
        str | None,
        typer.Option(
            metavar="MODEL",
            help="A bundle, STORAGE/models/NAME, or a version of the recipe's model such as v2. "
            "By default its newest version.",
        ),
    ] = None,
    split: Annotated[Literal["train", "val", "test"], typer.Option(help="Compare models on val.")] = "test",
    baseline: Annotated[
        str | None,
        typer.Option(metavar="MODEL", help="Another model, whose accuracy ranks the words by difficulty."),
    ] = None,
    out: Annotated[
        str | None, typer.Option(metavar="FILE.html", help="Also write the report here, to open or pass on.")
    ] = None,
    faces: Annotated[
        str | None,
        typer.Option(metavar="FILE.html", help="Also write a report that shows the worst clips' faces."),
    ] = None,
    overrides: SetOption = None,
    cluster: ClusterOption = None,
    trust_code: TrustOption = False,
    as_json: JsonOption = False,
) -> None:
    """Score a model on a recipe's extracted dataset, and write a report as JSON and HTML."""
    settings, resources = load_job(recipe, overrides, cluster)

    from lipray.shards.dataset import Dataset, dataset_folder
    from lipray.storage import publish

    plain = _page_file(out, "--out") if out else None
    copy = _outside_storage(faces, settings) if faces else None
    dataset = Dataset.open(dataset_folder(settings.storage, settings.name))

    from lipray.stages import evaluate as stage

    bundle, other = _find(model, settings), _find(baseline, settings) if baseline else None
    done = stage.evaluate(
        settings, resources, dataset, bundle, split=split, baseline=other, faces=copy, trust_code=trust_code
    )
    if plain:
        publish(plain, done.page.read_bytes())
    if as_json:
        files = {"report": str(done.page), "json": str(done.json), "faces": str(copy) if copy else None}
        counts = {"clips": done.report.clips, "rejected": sum(done.report.rejected.values())}
        print(json.dumps({"model": str(bundle), "metrics": done.metrics} | counts | files))
        return
    print(f"Model: {bundle}{'' if model else ' (the newest version)'}", done.summary(plain), sep="\n")
    if copy:
        print(f"With faces: {copy} (lipray clean will not delete it)")


def _find(model: str | None, recipe: "Recipe") -> "UPath":
    from lipray.bundles.registry import Registry, resolve

    registry = Registry.of(recipe.storage, recipe.name)
    versions = registry.names()
    if model:
        return registry.folder / model if model in versions else resolve(model)
    if not versions:
        raise LiprayError(f"there is no model at {registry.folder}; run `lipray train`, or give --model")
    return registry.folder / versions[-1]


def _page_file(file: str, option: str) -> "UPath":
    from lipray.storage import locate

    if not file.lower().endswith((".html", ".htm")):
        raise LiprayError(f"{option} names the file to write, and {file} does not end in .html")
    return locate(file)


def _outside_storage(file: str, recipe: "Recipe") -> "UPath":
    from lipray.storage import locate

    path = _page_file(file, "--faces")
    if str(path.resolve()).startswith(f"{locate(recipe.storage).resolve() / 'reports'}/"):
        raise LiprayError(
            f"the stored reports never show faces; give --faces a file outside {recipe.storage}/reports"
        )
    return path
