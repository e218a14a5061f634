"""The legitimate variants, read from dialects.toml."""

from collections.abc import Mapping

import msgspec

from rlconform.spec.algorithms import Traits, algorithms_with, read_table, traits_named


class Dialect(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    id: str
    needs: Traits = frozenset()
    variants: tuple[str, ...]
    statement: str
    source: str

    def __post_init__(self) -> None:
        traits_named(self.needs)

    @property
    def algorithms(self) -> tuple[str, ...]:
        return algorithms_with(*self.needs)


DIALECTS: Mapping[str, Dialect] = {
    name: msgspec.convert({"id": name} | fields, Dialect)
    for name, fields in read_table("dialects.toml").items()
}
