"""Train a small byte-level mixture-of-experts transformer on ms_ops. See docs/training.md."""

import argparse
import io
import sys
from pathlib import Path

from moe_lm.config import load_config
from moe_lm.data import load_corpus
from moe_lm.settings import InputError

DEFAULT_CONFIG = Path(__file__).resolve().parents[1] / "configs" / "train_moe.yaml"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", type=Path, default=DEFAULT_CONFIG, help="default: configs/train_moe.yaml")
    parser.add_argument("--text", type=Path, help="a UTF-8 text file; default: Python's own help topics")
    parser.add_argument("--steps", type=int, help="replaces training.steps")
    parser.add_argument("--reference", action="store_true", help="use MindSpore's built-in operators, not ms_ops")
    arguments = parser.parse_args()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # The sample may hold letters that the terminal's encoding lacks.
    try:
        config = load_config(arguments.config, arguments.steps)
        corpus = load_corpus(arguments.text, config.model.context, config.training.held_out_fraction)
    except InputError as error:
        sys.exit(f"error: {error}")

    # MindSpore takes seconds to import, so bad input is reported first.
    from moe_lm.loop import run
    from moe_lm.operators import FUSED, REFERENCE

    run(config, corpus, REFERENCE if arguments.reference else FUSED)


if __name__ == "__main__":
    main()
