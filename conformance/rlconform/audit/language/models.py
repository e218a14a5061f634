"""Puts a tiny random model of the same architecture in the place of one that `transformers` would load."""

import copy
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import Any

import torch

from rlconform.audit.patches import Patches

_SIZES = {
    **{"hidden_size": 32, "intermediate_size": 64, "n_inner": 64, "ffn_dim": 64, "word_embed_proj_dim": 32},
    **{"num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 16},
    **{"moe_intermediate_size": 32, "shared_expert_intermediate_size": 32, "rotary_dim": 8},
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
_STEADY = 8.0  # one channel of every embedding, which serves as the bias that heads lack
_UNLIKELY = 40.0  # nats
_LIKELY_TOKENS = 12
_STOP_LOGIT = 1.0
# What a trainer asks of a GPU or of the hub, and its plain value.
_ON_ONE_CPU = {
    **{"use_cpu": True, "fp16": False, "bf16": False, "tf32": None, "push_to_hub": False},
    **{
        "dataloader_num_workers": 0,
        "dataloader_prefetch_factor": None,
        "dataloader_persistent_workers": False,
    },
}


def stand_in_models(
    patches: Patches,
    note: Callable[[str], None],
    seed: int,
    unrecorded: Callable[[], AbstractContextManager[None]],
    keep_device: bool,
) -> None:
    def load(real: Callable[..., Any], cls: Any, name: Any, *args: Any, **options: Any) -> Any:
        config = _configuration(cls, name, options)
        if getattr(config, _STAND_IN, False):
            return real(cls, name, *args, **options)
        note(
            f"{name} was replaced by a tiny random {config.model_type} model, and its weights were not read."
        )
        with unrecorded():
            model = _tiny(cls, name, config, options, seed)
        return model.to("cuda") if keep_device and options.get("device_map") not in (None, "cpu") else model

    def patch_models(module: Any) -> None:
        real = module.PreTrainedModel.from_pretrained.__func__
        replacement = classmethod(
            lambda cls, pretrained_model_name_or_path, *args, **options: load(
                real, cls, pretrained_model_name_or_path, *args, **options
            )
        )
        patches.set(module.PreTrainedModel, "from_pretrained", replacement)
        patches.callback(torch.set_flush_denormal, False)

    def on_one_cpu(prepare: Callable[..., None], arguments: Any) -> None:
        vars(arguments).update(_ON_ONE_CPU | {"use_cpu": arguments.use_cpu or not keep_device})
        if any(part in str(arguments.optim).lower() for part in ("bit", "paged", "bnb", "apex")):
            note(f"The optimiser {arguments.optim} needs a GPU, and AdamW took its place.")
            arguments.optim = "adamw_torch"
        prepare(arguments)

    patches.when_imported("transformers.modeling_utils", patch_models)
    patches.when_imported(
        "transformers.training_args",
        lambda module: patches.wrap(module.TrainingArguments, "__post_init__", on_one_cpu),
    )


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
    """Leave a dozen tokens and the stop tokens likely, so that completions are short and end by themselves."""
    words, head = model.get_input_embeddings().weight, model.get_output_embeddings().weight
    words[:, 0] = _STEADY
    levels = []
    hook = model.get_output_embeddings().register_forward_pre_hook(
        lambda _, given: levels.append(given[0][..., 0])
    )
    model(torch.randint(len(words), (4, 12)))
    hook.remove()
    stops = [model.generation_config.eos_token_id, model.config.get_text_config().eos_token_id]
    stops = sorted(
        {
            token
            for each in stops
            for token in (each if isinstance(each, list) else [each])
            if token is not None
        }
    )
    specials = {*stops, *(getattr(model.config, key, None) for key in ("pad_token_id", "bos_token_id"))}
    # Special tokens, bytes and unused rows lie at either end of a vocabulary.
    ordinary = (
        torch.arange(len(head))[len(head) // 50 : len(head) // 10]
        if len(head) > 1000
        else torch.arange(len(head))
    )
    likely = [token for token in ordinary[torch.randperm(len(ordinary))].tolist() if token not in specials]
    logits = torch.full((len(head),), -_UNLIKELY)
    logits[likely[:_LIKELY_TOKENS]] = 0.0
    logits[stops] = _STOP_LOGIT - torch.tensor(float(max(len(stops), 1))).log()
    head[:, 0] = logits / levels[0].mean()
    torch.set_flush_denormal(True)  # the unlikely tokens' gradients would otherwise be slow to add
