"""What identifies a failure: its words, without the numbers that change with the seed or the machine."""

import re

SHOULD = " | SHOULD"

_NUMBER = r"[-−+]?(?:\d+(?:,\d{3})*(?:\.\d*)?(?:e[-+]?\d+)?|nan|inf)"
_EXAMPLE = re.compile(r"[;,] for one,.*")
_ADDRESS_OR_PATH = re.compile(r"\b0x[0-9a-f]+|(?<![^\s'\"])/[^\s'\"]+/[^\s'\"]+")
# How many tensors a network has is no part of a fault, but whether it strikes them all is.
_ALL_TENSORS = re.compile(r"\b(\d+)(?= of the \D*\1 weight tensors)")
_VECTOR = re.compile(rf"(?<!lie in )[\[(] *{_NUMBER}(?:[ ,]+{_NUMBER})*[ ,]*[\])]")
# A setting, a period, a number of networks or a coefficient that was solved for exactly is the same in every
# run, and is often all that tells two faults apart. Every other number is a count or a sample.
_STEADY = (
    r"(?:\w=|[γλτ] = |set to |discounts by |moves by |clips at |target uses |loss uses |target entropy is "
    rf"|weights the reward by ){_NUMBER}|(?:every|critic) \d+(?![\d.]| to)|\b\d+ of the \d+ networks|\b1 −"
    r"|lie in \[.*?\]"
)
_ANY_NUMBER = re.compile(rf"({_STEADY})|(?<![\w.]){_NUMBER}(?!\w)")
_FRACTION = re.compile(r"[-−]?\d+(?:\.\d+(?:e[-+]?\d+)?|e-\d+)")
_BATCH_SIZE = re.compile(r"(?<=\()\d+(?=,)")


def describe_failure(message: str, diagnosis: str, should: bool) -> str:
    """Such as "nothing is bootstrapped on # of # truncated rows | This matches ..."."""
    diagnosis = _BATCH_SIZE.sub("#", _FRACTION.sub("#", diagnosis))
    return f"{_masked(message)} | {diagnosis or 'no diagnosis'}{SHOULD * should}"


def describe_gap(reason: str) -> str:
    return f"{_masked(reason)} | unseen"


def _masked(message: str) -> str:
    message = _EXAMPLE.sub("", " ".join(message.split()))
    message = _ALL_TENSORS.sub("all", message)
    message = _VECTOR.sub("[#]", _ADDRESS_OR_PATH.sub("#", message))
    return _ANY_NUMBER.sub(lambda match: _FRACTION.sub(_rounded, match[1] or "#"), message)


def _rounded(fraction: re.Match[str]) -> str:
    """Short of where the rounding of a fit shows: a λ of 0 comes out as 4e-09."""
    return f"{round(float(fraction[0].replace('−', '-')), 4) + 0:.3g}"
