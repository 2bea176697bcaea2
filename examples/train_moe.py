"""Train a small byte-level mixture-of-experts transformer on ms_ops. See docs/training.md."""

import argparse
import io
import sys
from pathlib import Path

from moe_lm.config import load_config
from moe_lm.data import load_corpus
from moe_lm.launch import open_device, runs_on_cards
from moe_lm.settings import InputError

DEFAULT_CONFIG = Path(__file__).resolve().parents[1] / "configs" / "train_moe.yaml"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", type=Path, default=DEFAULT_CONFIG, help="default: configs/train_moe.yaml")
    parser.add_argument("--text", type=Path, help="a UTF-8 text file; default: Python's own help topics")
    parser.add_argument("--steps", type=int, help="replaces training.steps")
    parser.add_argument("--reference", action="store_true", help="use MindSpore's built-in operators, not ms_ops")
    parser.add_argument(
        "--single", action="store_true", help="do the work of all the config's cards in one CPU process"
    )
    arguments = parser.parse_args()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # The sample may hold letters that the terminal's encoding lacks.
    try:
        config = load_config(arguments.config, arguments.steps)
        on_cards = runs_on_cards(config.parallel, arguments.single, arguments.reference)
        corpus = load_corpus(arguments.text, config.model.context, config.training.held_out_fraction)
    except InputError as error:
        sys.exit(f"error: {error}")

    # MindSpore takes seconds to import, so bad input is reported first.
    from moe_lm.loop import run
    from moe_lm.operators import FUSED, REFERENCE

    with open_device(on_cards, arguments.single):
        run(config, corpus, REFERENCE if arguments.reference else FUSED, on_cards)


if __name__ == "__main__":
    main()
