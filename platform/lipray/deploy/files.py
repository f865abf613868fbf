"""Which files a cluster config gives, and their text."""

from typing import Any

import yaml

from lipray.config.cluster import Cluster
from lipray.deploy.aws import launcher_config
from lipray.deploy.kubernetes import ray_cluster, ray_job, ray_service
from lipray.deploy.serve import serve_config
from lipray.errors import LiprayError

HEADER = "# Written by `lipray cluster render`. Change the cluster config, and not this file.\n"


def render(cluster: Cluster) -> dict[str, str]:
    """By file name."""
    aws, kubernetes = cluster.aws, cluster.kubernetes
    if not (aws or kubernetes or cluster.model):
        raise LiprayError(
            "there is nothing to render; give the cluster config `aws`, `kubernetes` or `model`"
        )
    for setting in ("image", "nodes", "storage"):
        if (aws or kubernetes) and not getattr(cluster, setting):
            raise LiprayError(f"a cluster needs `{setting}`; add it as in lipray's cluster/cluster.yaml")
    files: dict[str, list[dict[str, Any]]] = {}
    if aws:
        files["aws.yaml"] = [launcher_config(cluster, aws)]
    if kubernetes:
        files["raycluster.yaml"] = [ray_cluster(cluster, kubernetes)]
        if kubernetes.recipe:
            files["rayjob.yaml"] = ray_job(cluster, kubernetes, kubernetes.recipe)
        if cluster.model:
            files["rayservice.yaml"] = [ray_service(cluster, kubernetes)]
    if cluster.model:
        files["serve.yaml"] = [serve_config(cluster)]
    return {
        name: HEADER + yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, width=110)
        for name, documents in files.items()
    }


class _Dumper(yaml.SafeDumper):
    """For people to read: no anchors, and text of several lines as a block."""

    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)
