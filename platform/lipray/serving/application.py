"""The Ray Serve application. A Serve config names `lipray.serving.application:application`."""

from typing import Any

import ray
from fastapi import FastAPI
from ray import serve
from ray.serve.handle import DeploymentHandle

from lipray.bundles.bundle import Bundle
from lipray.bundles.registry import resolve
from lipray.config.cluster import Replicas, ServeResources
from lipray.config.section import Section
from lipray.errors import LiprayError, cause_in
from lipray.serving.api import create_api
from lipray.serving.cropping import Cropping
from lipray.serving.dispatch import Dispatcher
from lipray.serving.guard import api_key
from lipray.serving.network import Network
from lipray.serving.transport import MAX_MESSAGE_BYTES, listen_on_node_address
from lipray.stages.capacity import most_gpus, place, require_shared
from lipray.stages.runtime import is_embedded, real_cores

UNLOGGED = {"enable_access_log": False}
REPLICA_ENVIRONMENT = {
    "RAY_SERVE_REPLICA_GRPC_MAX_MESSAGE_LENGTH": str(MAX_MESSAGE_BYTES),
    "RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD": "0",  # our methods never block, and each hand-over costs
}


class Service(Section):
    """The `args` of the application in a Serve config."""

    model: str
    """A bundle, or STORAGE/models/NAME, where every node can read it."""
    serve: ServeResources = ServeResources()
    trust_code: bool = False

    def first_version(self) -> str:
        """Checked here, where a bad bundle is one line and not a replica that restarts for ever."""
        folder = resolve(self.model)
        Bundle.read(folder).network(self.trust_code)
        return str(folder)


def application(service: Service) -> serve.Application:
    """All of it on a cluster, behind Serve's proxy, where it outlives whatever deployed it."""
    require_shared(service.model)  # Serve builds a config's application on a node of its choice
    version = service.first_version()
    gateway = serve.deployment(
        serve.ingress()(Gateway),
        max_ongoing_requests=4 * service.serve.max_requests,  # it is for Guard to refuse, and not to queue
        ray_actor_options={"num_cpus": 0, "resources": place("serve", 1, serving=True).role},
        logging_config=UNLOGGED,
    )
    whole: serve.Application = gateway.bind(service, version, *workers(service, version))
    return whole


def start(app: serve.Application, name: str, route_prefix: str | None) -> None:
    """Returns once it runs. A mistake that only a replica could see is one line, like any other."""
    try:
        serve.run(app, name=name, route_prefix=route_prefix)
    except RuntimeError:  # which names only the deployment
        failed = serve.status().applications.get(name)
        for deployment in failed.deployments.values() if failed else ():
            kind, _, message = (cause_in(deployment.message) or "").partition(": ")
            if kind.endswith(LiprayError.__name__):
                raise LiprayError(message) from None
        raise


class Gateway:
    async def __init__(  # type: ignore[misc]
        self, service: Service, version: str, cropping: DeploymentHandle[Any], network: DeploymentHandle[Any]
    ) -> None:
        listen_on_node_address()
        dispatcher = Dispatcher(service.model, version, cropping, network, service.serve)
        self._api = create_api(dispatcher, service.serve, api_key("a cluster"))
        await dispatcher.start()

    def __serve_build_asgi_app__(self) -> FastAPI:
        return self._api


def workers(service: Service, version: str) -> tuple[serve.Application, serve.Application]:
    """The cropping and the network, which scale apart."""
    settings, gpus = service.serve, most_gpus(serving=True)
    gpu = bool(gpus) if settings.network.gpu == "auto" else settings.network.gpu
    if gpu and not gpus and is_embedded():
        raise LiprayError("serve.network.gpu is true, but this machine has no GPU; set it to auto")
    settings = settings.model_copy(update={"network": settings.network.model_copy(update={"gpu": gpu})})
    network = _deployment(Network, settings.network, settings, gpu).bind(
        service.model, version, settings, _cores(settings.network), service.trust_code
    )
    cropping = _deployment(Cropping, settings.cropping, settings, gpu=False).bind(
        network, version, _cores(settings.cropping), settings.deadline_seconds
    )
    return cropping, network


def _cores(replicas: Replicas) -> int:
    return min(replicas.cpus, real_cores()) if is_embedded() else replicas.cpus


def _deployment(kind: type, replicas: Replicas, settings: ServeResources, gpu: bool) -> Any:
    if is_embedded():  # on one machine, the two share its cores
        cpus, role, room = 0, dict[str, float](), most_gpus() if gpu else real_cores() // replicas.cpus
    else:
        cpus, stage = replicas.cpus, f"serve.{kind.__name__.lower()}"
        role, room = place(stage, cpus, gpu, serving=True, least=replicas.min_replicas)
    job = ray.get_runtime_context().runtime_env  # which brings the code, where lipray is not installed
    return serve.deployment(
        kind,
        ray_actor_options={
            "num_cpus": cpus,
            "num_gpus": int(gpu),
            "resources": role,
            "runtime_env": {**job, "env_vars": job.env_vars() | REPLICA_ENVIRONMENT},
        },
        autoscaling_config={
            "min_replicas": replicas.min_replicas,
            "max_replicas": replicas.max_replicas or max(room, replicas.min_replicas),
            "target_ongoing_requests": settings.network.max_batch_size if gpu else replicas.cpus,
            "look_back_period_s": 15,
            "upscale_delay_s": 10,
            "downscale_delay_s": settings.scale_down_seconds,
        },
        max_ongoing_requests=2 * settings.max_requests,
        health_check_period_s=1,
        graceful_shutdown_wait_loop_s=0.1,
        logging_config=UNLOGGED,
    )
