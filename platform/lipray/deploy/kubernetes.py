"""KubeRay's three resources: a cluster to submit jobs to, one job with its own cluster, and a service."""

import json
import shlex
from collections.abc import Mapping
from typing import Any

import yaml

from lipray.config.cluster import Cluster
from lipray.config.nodes import ROLES, Kubernetes, Machine, NodeGroup
from lipray.deploy.node import METRICS_PORT, RAY_VERSION, environment, merge, secrets, start_options
from lipray.deploy.serve import PORT, serve_config

Manifest = dict[str, Any]

GB_PER_CORE = 3  # a little under what general-purpose machines have
CONFIG_FOLDER = "/etc/lipray"
HEAD_PORTS = {"gcs-server": 6379, "dashboard": 8265, "serve": PORT}
# How Karpenter, EKS, GKE and AKS label a spot node. The last two also taint it so.
SPOT_TAINTS = {"cloud.google.com/gke-spot": "true", "kubernetes.azure.com/scalesetpriority": "spot"}
SPOT_LABELS = {"karpenter.sh/capacity-type": "spot", "eks.amazonaws.com/capacityType": "SPOT"} | SPOT_TAINTS


def ray_cluster(cluster: Cluster, kubernetes: Kubernetes) -> Manifest:
    return _resource("RayCluster", cluster.name, kubernetes) | {"spec": _spec(cluster, kubernetes)}


def ray_job(cluster: Cluster, kubernetes: Kubernetes, recipe: str) -> list[Manifest]:
    """With the cluster config beside it, so that a change to that needs no new image."""
    name, cluster = f"{cluster.name}-job", _with_groups(cluster, serving=False)
    stages = cluster.model_dump(mode="json", include={"storage", "sources", "extract", "train", "tune"})
    config = _resource("ConfigMap", name, kubernetes) | {"apiVersion": "v1"}
    config["data"] = {"cluster.yaml": yaml.safe_dump(stages, sort_keys=False)}
    mount = {
        "volumes": [{"name": "lipray-config", "configMap": {"name": name}}],
        "containers": [
            {"name": "ray", "volumeMounts": [{"name": "lipray-config", "mountPath": CONFIG_FOLDER}]}
        ],
    }
    spec = {
        "entrypoint": f"python -m lipray run {recipe} --cluster {CONFIG_FOLDER}/cluster.yaml",
        "submissionMode": "SidecarMode",  # a pod of its own would lack the team's settings, and could be spot
        "shutdownAfterJobFinishes": True,
        "ttlSecondsAfterFinished": 600,  # time to read the log
        "rayClusterSpec": merge(_spec(cluster, kubernetes), {"headGroupSpec": {"template": {"spec": mount}}}),
    }
    return [config, _resource("RayJob", name, kubernetes) | {"spec": spec}]


def ray_service(cluster: Cluster, kubernetes: Kubernetes) -> Manifest:
    # KubeRay counts a worker as ready only when a proxy answers on it.
    config = serve_config(cluster) | {"proxy_location": "EveryNode"}
    spec = {
        "serveConfigV2": yaml.safe_dump(config, sort_keys=False),
        "rayClusterConfig": _spec(_with_groups(cluster, serving=True), kubernetes),
    }
    return _resource("RayService", f"{cluster.name}-serve", kubernetes) | {"spec": spec}


def _with_groups(cluster: Cluster, serving: bool) -> Cluster:
    groups = {name: group for name, group in cluster.nodes.items() if group.serve == serving}
    return cluster.model_copy(update={"nodes": groups})


def _resource(kind: str, name: str, kubernetes: Kubernetes) -> Manifest:
    namespace = {"namespace": kubernetes.namespace} if kubernetes.namespace else {}
    return {"apiVersion": "ray.io/v1", "kind": kind, "metadata": {"name": name} | namespace}


def _spec(cluster: Cluster, kubernetes: Kubernetes) -> Manifest:
    head = {
        "serviceType": "ClusterIP",
        "rayStartParams": start_options(cluster.head),
        "template": _pod(cluster, kubernetes, cluster.head, HEAD_PORTS),
    }
    workers = [
        {
            "groupName": name,
            "replicas": group.min,
            "minReplicas": group.min,
            "maxReplicas": group.max,
            "rayStartParams": start_options(group) | {"resources": _role(group)},
            "template": _pod(cluster, kubernetes, group, {"serve": PORT} if group.serve else {}),
        }
        for name, group in cluster.nodes.items()
    ]
    return {
        "rayVersion": RAY_VERSION,
        # KubeRay's own Secret for a RayJob or a RayService has a random name, which no PodMonitor can know.
        "authOptions": {"mode": "token", "secretName": cluster.name},
        "enableInTreeAutoscaling": True,
        "autoscalerOptions": {"version": "v2", "idleTimeoutSeconds": round(60 * cluster.idle_minutes)},
        "headGroupSpec": head,
        "workerGroupSpecs": workers,
    }


def _role(group: NodeGroup) -> str:
    """Quoted for a shell, without backslashes: at one, KubeRay stops parsing and passes on no GPU count."""
    return shlex.quote(json.dumps({name: count for name, count in group.resources.items() if name in ROLES}))


def _pod(cluster: Cluster, kubernetes: Kubernetes, machine: Machine, ports: Mapping[str, int]) -> Manifest:
    size = {"cpu": str(machine.cpus), "memory": f"{machine.memory_gb or GB_PER_CORE * machine.cpus}Gi"}
    spot, tolerations = False, []
    if isinstance(machine, NodeGroup):
        spot = machine.spot
        size |= {"nvidia.com/gpu": str(machine.gpus)} if machine.gpus else {}
        taints = ["nvidia.com/gpu"] * bool(machine.gpus) + list(SPOT_TAINTS) * spot
        tolerations = [{"key": key, "operator": "Exists", "effect": "NoSchedule"} for key in taints]
    # Kubernetes would expand $(NAME), and halve $$.
    plain = [{"name": name, "value": text.replace("$", "$$")} for name, text in environment(cluster).items()]
    secret = f"{cluster.name}-secrets"  # the one with the plain name holds Ray's token
    referred = [
        {"name": name, "valueFrom": {"secretKeyRef": {"name": secret, "key": name}}}
        for name in secrets(cluster)
    ]
    container = {
        "name": "ray",
        "image": cluster.image,
        "resources": {"requests": size, "limits": size},
        "ports": [
            {"name": name, "containerPort": n} for name, n in {**ports, "metrics": METRICS_PORT}.items()
        ],
        "env": plain + referred,
    }
    spec = merge({"containers": [container], "tolerations": tolerations}, kubernetes.pod, machine.pod)
    metadata = {"metadata": spec.pop("metadata")} if "metadata" in spec else {}
    return metadata | {"spec": _prefer_spot(spec) if spot else _forbid_spot(spec)}


def _prefer_spot(spec: Manifest) -> Any:
    wishes = [{"weight": 100, "preference": {"matchExpressions": [each]}} for each in _spot("In")]
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": wishes}}
    return merge(spec, {"affinity": affinity})


def _forbid_spot(spec: Manifest) -> Any:
    """A node need match only one of a team's terms, so each of them gets the ban."""
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    affinity = spec.get("affinity", {})
    theirs = affinity.get("nodeAffinity", {})
    terms = theirs.get(required, {}).get("nodeSelectorTerms") or [{}]
    banned = {"nodeSelectorTerms": [merge(term, {"matchExpressions": _spot("NotIn")}) for term in terms]}
    return spec | {"affinity": affinity | {"nodeAffinity": theirs | {required: banned}}}


def _spot(operator: str) -> list[Manifest]:
    return [{"key": key, "operator": operator, "values": [value]} for key, value in SPOT_LABELS.items()]
