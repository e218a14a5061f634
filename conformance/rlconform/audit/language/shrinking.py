"""A tiny random model of a given `transformers` architecture, whose completions are short."""

import math
from contextlib import suppress
from typing import Any

import numpy as np
import torch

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
STAND_IN = "rlconform_stand_in"  # in its configuration, so that one which the code saves is loaded as it is
# Two channels of each embedding: one serves as the bias that heads lack, and one marks the likely tokens.
_STEADY = 6.0
_UNLIKELY = 40.0  # nats
_LIKELY_TOKENS = 12
_STOP_LOGIT = 1.0
_TOO_SOON = 8.0  # nats by which a stop is less likely after any other token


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


def tiny_model(cls: Any, name: Any, config: Any, options: dict[str, Any], seed: int) -> Any:
    from transformers import GenerationConfig

    _shrink(config)
    setattr(config, STAND_IN, True)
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
