"""Ends a run, with the setting to change, where it turns to something that an audit cannot follow."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

import torch.distributed

from rlconform.audit.patches import Patches

_VLLM = (
    "vLLM samples out of an audit's sight. Sample with the trained model itself; in TRL, set use_vllm=False."
)
_DEEPSPEED = (
    "DeepSpeed steps the weights out of an audit's sight. Train without it; in TRL, set deepspeed=None."
)
_PROCESSES = (
    "An audit follows one process. Run the script's single-process path, without torchrun, DDP or FSDP."
)
_RAY = "Ray trains in other processes, and an audit follows one. Run the script's path without Ray."
_KERNELS = (
    "Fused GPU kernels hide the tokens' gradients. Use the plain model; in TRL, set use_liger_kernel=False."
)
_UNSLOTH = "Unsloth needs a GPU, and replaces the trainer's code. Load the model with `transformers` itself."

# A package, the functions of it that start the work, and what to do instead.
_PACKAGES = {
    "vllm": (("LLM",), _VLLM),
    "sglang": (("Engine",), _VLLM.replace("vLLM", "SGLang", 1)),
    "deepspeed": (("initialize", "init_distributed"), _DEEPSPEED),
    "ray": (("init",), _RAY),
    "unsloth": ((), _UNSLOTH),
}
# Of a `transformers` trainer.
_SETTINGS = {
    **{"use_vllm": _VLLM, "deepspeed": _DEEPSPEED, "fsdp": f"{_PROCESSES[:-1]}; in TRL, leave fsdp unset."},
    **{
        "use_liger_kernel": _KERNELS,
        "use_liger_loss": _KERNELS.replace("use_liger_kernel", "use_liger_loss"),
    },
}
_RANKS = ("LOCAL_RANK", "RANK", "WORLD_SIZE")


def refuse_what_is_out_of_reach(patches: Patches, refuse: Callable[[str], None]) -> None:
    def refusing(reason: str) -> Callable[..., None]:
        return lambda *_, **__: refuse(reason)

    def prepare(original: Callable[..., None], arguments: Any) -> None:
        for setting, reason in _SETTINGS.items():
            if getattr(arguments, setting, None):
                refuse(reason)
        original(arguments)

    def join(original: Callable[..., None], *args: Any, **options: Any) -> None:
        if str(options.get("world_size", os.environ.get("WORLD_SIZE"))) != "1":
            refuse(_PROCESSES)
        original(*args, **options)

    def load_dataset(load: Callable[..., Any], path: Any, *args: Any, **options: Any) -> Any:
        try:
            return load(path, *args, **options)
        except ConnectionError:
            refuse(
                f"The data set {path} is not on this machine, and an audit downloads none. "
                "Load it once yourself, which caches it, or give the script a small local file."
            )
            raise

    def guard(names: tuple[str, ...], reason: str, module: Any) -> None:
        for name in names:
            if isinstance(start := getattr(module, name, None), type):
                patches.wrap(start, "__init__", refusing(reason))
            else:
                patches.wrap(module, name, refusing(reason))

    for package, (names, reason) in _PACKAGES.items():
        patches.when_imported(package, partial(guard, names, reason))
    patches.wrap(torch.distributed, "init_process_group", join)
    patches.when_imported(
        "transformers.training_args",
        lambda module: patches.wrap(module.TrainingArguments, "__post_init__", prepare),
    )
    patches.when_imported("datasets.load", lambda module: patches.wrap(module, "load_dataset", load_dataset))


def advice_on(error: BaseException, frames: list[str]) -> str:
    """For a crash that comes of one of these. `frames` are the modules that it passed through."""
    packages = [name.partition(".")[0] for name in (getattr(error, "name", None) or "", *frames)]
    if isinstance(error, KeyError) and error.args[:1] in [(name,) for name in _RANKS]:
        return _PROCESSES
    return next((_PACKAGES[name][1] for name in packages if name in _PACKAGES), "")
