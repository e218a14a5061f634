"""Puts a tiny random model of the same architecture in the place of one that `transformers` would load."""

import copy
import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from rlconform.audit.patches import Patches
from rlconform.audit.protection import libc
from rlconform.audit.stage import Stage

_SIZES = {
    **{"hidden_size": 32, "intermediate_size": 64, "n_inner": 64, "ffn_dim": 64, "word_embed_proj_dim": 32},
    **{"num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 16},
    **{"moe_intermediate_size": 32, "shared_expert_intermediate_size": 32, "rotary_dim": 8},
    **dict.fromkeys(
        ("qk_rope_head_dim", "qk_nope_head_dim", "v_head_dim", "kv_lora_rank", "q_lora_rank"), 16
    ),
    "qk_head_dim": 32,
}
# A head that is tied cannot be shaped, and the rest would read as a temperature or a term of the loss.
_PLAIN = {
    **{
        "initializer_range": 0.15,
        "init_std": 0.15,
        "tie_word_embeddings": False,
        "quantization_config": None,
    },
    **{"logit_scale": 1.0, "logits_scaling": 1.0, "final_logit_softcapping": None},
}
_LOADING = ("revision", "subfolder", "token", "trust_remote_code", "cache_dir")
_STAND_IN = "rlconform_stand_in"  # in its configuration, so that one which the code saves is loaded as it is
# Two channels of each embedding: one serves as the bias that heads lack, and one marks the likely tokens.
_STEADY = 6.0
_UNLIKELY = 40.0  # nats
_LIKELY_TOKENS = 12
_STOP_LOGIT = 1.0
_TOO_SOON = 8.0  # nats by which a stop is less likely after any other token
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
        if getattr(config, _STAND_IN, False):
            return None
        self._replaced_one = True
        _keep_freed_memory()
        self._stage.sightings.note(
            f"{name} was replaced by a tiny random {config.model_type} model, and its weights were not read."
        )
        with self._stage.recorder.suspended():
            model = _tiny(cls, name, config, options, self._seed)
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


def _shrink(config: Any) -> None:
    for key, size in _SIZES.items():
        if isinstance(getattr(config, key, None), int):
            with suppress(AttributeError):  # it follows from the others
                setattr(config, key, size)
    for key, value in _PLAIN.items():
        if getattr(config, key, None) is not None:
            delattr(config, key) if key == "quantization_config" else setattr(config, key, value)
    if layers := getattr(config, "layer_types", None):
        config.layer_types = [layers[0], layers[-1]]
    for key in getattr(config, "sub_configs", ()):
        if part := getattr(config, key, None):
            _shrink(part)


def _tiny(cls: Any, name: Any, config: Any, options: dict[str, Any], seed: int) -> Any:
    from transformers import GenerationConfig

    _shrink(config)
    setattr(config, _STAND_IN, True)
    config.name_or_path = str(name)
    for key in ("dtype", "torch_dtype"):
        if key in vars(config):
            setattr(config, key, torch.float32)
    config._attn_implementation = "eager" if options.get("attn_implementation") == "eager" else None
    # The policy and its reference are loaded one by one, and must come out equal.
    with torch.random.fork_rng(devices=[]), torch.no_grad(), torch.device("cpu"):
        torch.manual_seed(seed)
        model = cls._from_config(config).float().eval()
        if model.can_generate():
            with suppress(OSError):
                loading = {
                    key: options[key] for key in _LOADING if key in options and key != "trust_remote_code"
                }
                model.generation_config = GenerationConfig.from_pretrained(name, **loading)
            _make_brief(model)
    return model


def _make_brief(model: Any) -> None:
    """Leave a dozen tokens likely, and a stop after those, so that completions are short and not empty."""
    words, head = model.get_input_embeddings().weight, model.get_output_embeddings().weight
    stops, likely = _stops_and_likely(model, len(head))
    for weight in (
        each for each in model.parameters() if each.ndim > 1
    ):  # the layers leave both channels alone
        for axis in (axis for axis in (-2, -1) if weight.shape[axis] == words.shape[1]):
            weight.narrow(axis, 0, 2).zero_()
    head[stops] /= 4
    words[:, :2] = torch.tensor([_STEADY, -_STEADY])
    words[likely, 1] = _STEADY
    states = []
    with model.get_output_embeddings().register_forward_pre_hook(lambda _, given: states.append(given[0])):
        model(torch.tensor(likely * 4)[torch.randperm(4 * len(likely))].view(4, -1))
    steady, begun = states[0][..., :2].flatten(0, -2).mean(0)
    head[:, :2] = torch.tensor([-_UNLIKELY / steady, 0])
    head[likely, 0] = 0.0
    at_best = _STOP_LOGIT - math.log(max(len(stops), 1))
    head[stops, :2] = torch.tensor([(at_best - _TOO_SOON / 2) / steady, _TOO_SOON / 2 / begun])
    torch.set_flush_denormal(True)  # the unlikely tokens' gradients would otherwise be slow to add


def _stops_and_likely(model: Any, vocabulary: int) -> tuple[list[int], list[int]]:
    configs = (model.generation_config, model.config.get_text_config())
    named = {
        kind: {token for each in configs for token in np.ravel([getattr(each, kind, None)]).tolist()} - {None}
        for kind in ("eos_token_id", "pad_token_id", "bos_token_id")
    }
    # Special tokens, bytes and unused rows lie at either end of a vocabulary.
    ordinary = range(vocabulary // 50, vocabulary // 10) if vocabulary > 1000 else range(vocabulary)
    shuffled = (ordinary[number] for number in torch.randperm(len(ordinary)).tolist())
    likely = [token for token in shuffled if not any(token in each for each in named.values())]
    return sorted(token for token in named["eos_token_id"] if token < vocabulary), likely[:_LIKELY_TOKENS]
