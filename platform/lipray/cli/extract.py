"""The verbs that make and prune a dataset."""

import json
from dataclasses import asdict

from lipray.cli.options import ClusterOption, JsonOption, RecipeArgument, SetOption, load_job


def extract(
    recipe: RecipeArgument,
    overrides: SetOption = None,
    cluster: ClusterOption = None,
    as_json: JsonOption = False,
) -> None:
    """Crop the mouths of a recipe's videos into its dataset. A rerun decodes only what changed."""
    job = load_job(recipe, overrides, cluster)

    from lipray.stages import extract as stage
    from lipray.stages.runtime import one_session

    with one_session():
        done = stage.extract(*job)
    counts = {"kept": done.kept, "rejected": done.rejected, "reused": done.reused, "reasons": done.reasons}
    where = {"dataset": done.dataset.location, "dataset_id": done.dataset.id}
    print(json.dumps(counts | where) if as_json else done.summary())


def clean(
    recipe: RecipeArgument,
    overrides: SetOption = None,
    cluster: ClusterOption = None,
    as_json: JsonOption = False,
) -> None:
    """Delete the stored crops that neither the current dataset nor an unfinished run needs."""
    settings, _ = load_job(recipe, overrides, cluster)

    from lipray.stages import clean as stage

    done = stage.clean(settings)
    print(json.dumps(asdict(done)) if as_json else done.summary())
