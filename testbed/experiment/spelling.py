"""YAML takes `007`, `1.10` and `2024-05-01` for numbers and dates. As text they keep their form."""

from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.nodes import ScalarNode


class _Spelt:
    spelling: str

    def __str__(self) -> str:
        return self.spelling


class _Whole(_Spelt, int): ...


class _Fraction(_Spelt, float): ...


class SpellingConstructor(SafeConstructor):
    def number(self, node: ScalarNode) -> _Spelt:
        number: _Spelt
        if str(node.tag).endswith("int"):
            number = _Whole(self.construct_yaml_int(node))
        else:
            number = _Fraction(self.construct_yaml_float(node))
        number.spelling = node.value
        return number


for _tag, _construct in (
    ("int", SpellingConstructor.number),
    ("float", SpellingConstructor.number),
    ("timestamp", SpellingConstructor.construct_scalar),
):
    SpellingConstructor.add_constructor(f"tag:yaml.org,2002:{_tag}", _construct)
