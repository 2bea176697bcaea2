"""Counts the aclnn prototypes in a folder of CANN's headers whose parameters ms_ops can pass.

python -m benchmarks.prototypes FOLDER
"""

import argparse
from pathlib import Path

from ms_ops._core.c_types import check_passable, parse_prototype, prototypes_in


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="is searched for aclnn*.h, at any depth")
    folder = parser.parse_args().folder
    found: dict[str, str] = {}
    for path in sorted(folder.rglob("aclnn*.h")):
        found |= prototypes_in(path.read_text(errors="replace"))
    public = {name: text for name, text in found.items() if not name.startswith("aclnnInner")}
    if not public:
        parser.error(f"no header in {folder} declares an aclnn function")
    lengths = []
    for name, text in public.items():
        try:
            parameters = parse_prototype(text)[1]
            check_passable(parameters)
            lengths.append(len(parameters))
        except ValueError as error:
            print(f"{name}: {error}")
    print(f"{len(lengths)} of {len(public)} prototypes can be passed ({len(lengths) / len(public):.1%})")
    print(f"the longest of them has {max(lengths, default=0)} parameters")


if __name__ == "__main__":
    main()
