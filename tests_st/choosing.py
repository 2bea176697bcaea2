"""Which tests `make test` and `make test OP=…` run."""

import re
from dataclasses import dataclass

from tests_st.cases import FAMILIES

# Eager tests in this process are quick. Of the rest, those are that carry the mark `quick`.
_IN_THIS_PROCESS = ("tests_ut/", "tests_st/generic/", "tests_st/models/", "tests_st/test_readme.py")
_COMPILES_OR_LAUNCHES = re.compile(r"jit|graph|compile|dynamic_shapes|run_time|trace|vmap|forward_mode|kernel_settings")
# What the names of a family's own tests contain, if not the name of one of its operators.
_WORDS = {
    "add_n": "add_n|long_lists",
    "copies": "assign|tensor_move",
    "moe": "moe(?!_top_k)|permute|dispatcher|expert|row_range",
    "moe_top_k": "top_k|router",
    "norms": "epsilon|squares",
    "nsa": "nsa|actual_seq_len",
    "rope": "rope|rotary|rotation",
}
_BLOCKS = {"moe": ["MoeDispatcher"], "rope": ["apply_rotary"]}


def is_quick(item):
    if item.get_closest_marker("quick"):
        return True
    is_eager = item.nodeid.startswith(_IN_THIS_PROCESS) and not _COMPILES_OR_LAUNCHES.search(item.nodeid)
    return is_eager and not item.get_closest_marker("slow")


@dataclass(frozen=True)
class Family:
    name: str

    @classmethod
    def named(cls, word):
        """A family goes by its own name, or by that of one of its operators."""
        for family in map(cls, FAMILIES):
            if word.lower() in (family.name, *map(str.lower, family.operators)):
                return family
        raise ValueError(f"{word!r} is no operator, and none of the families {', '.join(FAMILIES)}")

    @property
    def operators(self):
        return [operator.name for operator in FAMILIES[self.name]] + _BLOCKS.get(self.name, [])

    def has(self, item):
        """A test that launches others is told the family, and chooses among those."""
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        if hasattr(parameters.get("operator"), "name"):
            return parameters["operator"].name in self.operators
        words = "|".join([_WORDS.get(self.name, self.name), *(operator.name for operator in FAMILIES[self.name])])
        return "family" in item.fixturenames or re.search(words, item.nodeid) is not None
