"""Ray Train without what only a cluster needs. Each helper is a process that takes seconds to import Ray."""

import os
from typing import Any

from ray.train import Result
from ray.train.v2._internal import constants
from ray.train.v2._internal.callbacks.datasets import DatasetsCallback
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.train.v2._internal.execution.scaling_policy import FixedScalingPolicy
from ray.train.v2.api.callback import RayTrainCallback
from ray.train.v2.torch.torch_trainer import TorchTrainer

SETTINGS = {
    constants.ENABLE_PREEMPTION_WATCHER_ENV_VAR: "0",
    constants.HEALTH_CHECK_INTERVAL_S_ENV_VAR: "0.5",  # the end of training is noticed only at a check
}
# Workers read their own shards, and the cleaner asks an API server that an embedded Ray does not run.
NEEDLESS = (DatasetsCallback, PlacementGroupCleanerCallback)


class EmbeddedTrainer(TorchTrainer):
    def _create_default_callbacks(self) -> list[RayTrainCallback]:
        return [each for each in super()._create_default_callbacks() if not isinstance(each, NEEDLESS)]

    def _initialize_and_run_controller(self, **arguments: Any) -> Result:
        for name, value in SETTINGS.items():  # Ray Train passes them on to its controller
            os.environ.setdefault(name, value)
        arguments["scaling_policy"] = _WithoutAutoscaler(arguments["scaling_policy"].scaling_config)
        return super()._initialize_and_run_controller(**arguments)


class _WithoutAutoscaler(FixedScalingPolicy):
    """Workers would otherwise wait for an actor to start that asks for nodes."""

    def after_controller_start(self, train_run_context: object) -> None:
        pass

    def _maybe_send_resource_request(self) -> None:
        pass
