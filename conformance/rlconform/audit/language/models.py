"""Puts a tiny random model of the same architecture in the place of one that `transformers` would load."""

import copy
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch

from rlconform.audit.language.shrinking import STAND_IN, tiny_model
from rlconform.audit.patches import Patches
from rlconform.audit.protection import libc
from rlconform.audit.stage import Stage

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
# What a trainer asks of a GPU or of the hub, and its plain value.
_ON_ONE_CPU = {
    **{"fp16": False, "bf16": False, "tf32": None, "push_to_hub": False},
    **{
        "dataloader_num_workers": 0,
        "dataloader_prefetch_factor": None,
        "dataloader_persistent_workers": False,
    },
}


class StandInModels:
    def __init__(self, patches: Patches, stage: Stage, seed: int) -> None:
        self._patches, self._stage, self._seed = patches, stage, seed
        self._keeps_device = stage.conditions.devices == "kept"
        self._replaced_one = False
        patches.when_imported("transformers.modeling_utils", self._patch_models)
        patches.when_imported("transformers.training_args", self._patch_settings)

    def _patch_models(self, module: Any) -> None:
        real = module.PreTrainedModel.from_pretrained.__func__

        def load(cls: Any, pretrained_model_name_or_path: Any, *args: Any, **options: Any) -> Any:
            name = pretrained_model_name_or_path
            return self._stand_in(cls, name, options) or real(cls, name, *args, **options)

        self._patches.set(module.PreTrainedModel, "from_pretrained", classmethod(load))
        self._patches.callback(torch.set_flush_denormal, False)

    def _stand_in(self, cls: Any, name: Any, options: dict[str, Any]) -> Any:
        """Not for an encoder of observations, whose width the code around it may count on."""
        from transformers.models.auto.modeling_auto import MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES

        scores = cls.__name__ in MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES.values()
        if self._stage.sightings.environments or not (cls.can_generate() or scores or self._replaced_one):
            return None
        config = _configuration(cls, name, options)
        if getattr(config, STAND_IN, False):
            return None
        self._replaced_one = True
        _keep_freed_memory()
        self._stage.sightings.note(
            f"{name} was replaced by a tiny random {config.model_type} model, and its weights were not read."
        )
        with self._stage.recorder.suspended():
            model = tiny_model(cls, name, config, options, self._seed)
        wants_gpu = str(options.get("device_map")) not in ("None", "cpu")
        return model.cuda() if self._keeps_device and wants_gpu and torch.cuda.is_available() else model

    def _patch_settings(self, module: Any) -> None:
        self._patches.wrap(module.TrainingArguments, "__post_init__", self._on_one_cpu)

    def _on_one_cpu(self, prepare: Callable[..., None], arguments: Any) -> None:
        vars(arguments).update(_ON_ONE_CPU, use_cpu=arguments.use_cpu or not self._keeps_device)
        if any(part in str(arguments.optim).lower() for part in ("bit", "paged", "bnb", "apex")):
            self._stage.sightings.note(
                f"The optimiser {arguments.optim} needs a GPU, and AdamW took its place."
            )
            arguments.optim = "adamw_torch"
        prepare(arguments)


def _keep_freed_memory() -> None:
    """Beside a tiny network, giving each table of logits back to the system takes a tenth of the time."""
    with suppress(AttributeError, OSError):  # only glibc has this
        libc.call("mallopt", _TRIM_THRESHOLD, 512 << 20)
        libc.call("mallopt", _MMAP_THRESHOLD, 32 << 20)


def _configuration(cls: Any, name: Any, options: dict[str, Any]) -> Any:
    from transformers import AutoConfig

    given = options.get("config")
    if given is not None and not isinstance(given, str):
        return copy.deepcopy(given)
    settings = {
        key: value
        for key, value in options.items()
        if key not in ("config", "dtype", "torch_dtype", "quantization_config", "attn_implementation")
    }
    return (cls.config_class or AutoConfig).from_pretrained(
        given or name, return_unused_kwargs=True, **settings
    )[0]
