"""Chooses the engine from how the process was launched."""

import os
from collections.abc import Callable
from functools import partial

from torch import nn

from simba.errors import SimbaError, require
from simba.settings import Config
from simba.training.engine import Engine
from simba.training.ranks import Ranks

EngineFactory = Callable[[nn.Module, Ranks], Engine]

# Accelerate settings that would otherwise be ignored without a word, and their harmless values.
_UNSUPPORTED = {
    "ACCELERATE_USE_FSDP": ("false",),
    "ACCELERATE_DEEPSPEED_CONFIG_FILE": ("none",),
    "ACCELERATE_DEEPSPEED_ZERO_STAGE": ("0", "1", "2"),
    "ACCELERATE_DEEPSPEED_OFFLOAD_OPTIMIZER_DEVICE": ("none",),
    "ACCELERATE_DEEPSPEED_OFFLOAD_PARAM_DEVICE": ("none",),
    "ACCELERATE_GRADIENT_CLIPPING": ("none", "0", "0.0"),
    "ACCELERATE_GRADIENT_ACCUMULATION_STEPS": ("1",),
    "ACCELERATE_MIXED_PRECISION": ("no", "bf16", "fp16"),
}


def engine_factory(config: Config, everyone: Ranks) -> EngineFactory:
    env, train = os.environ, config.train
    for variable, supported in _UNSUPPORTED.items():
        if env.get(variable, supported[0]).lower() not in supported:
            raise SimbaError(
                f"Accelerate's settings give {variable}={env[variable]}, which Simba does not "
                "use. Launch with one of the files in launch/ as --config_file."
            )
    launcher_precision = env.get("ACCELERATE_MIXED_PRECISION", "no").lower()
    if train.precision == "auto" and launcher_precision != "no":
        train = train.model_copy(update={"precision": launcher_precision})

    if env.get("ACCELERATE_USE_DEEPSPEED") == "true":
        stage = int(env.get("ACCELERATE_DEEPSPEED_ZERO_STAGE", config.cluster.zero_stage))
    elif "CROSS_SIZE" in env:  # Only DeepSpeed's own launcher sets it.
        stage = config.cluster.zero_stage
    else:
        return partial(Engine, train=train)
    require("deepspeed", extra="deepspeed")
    from simba.training.deepspeed_engine import DeepSpeedEngine, join_deepspeed

    join_deepspeed(everyone)
    return partial(DeepSpeedEngine, train=train, stage=stage)
