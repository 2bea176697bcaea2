"""The command line: `python -m ms_ops check`."""

import argparse
import sys

from .check import run


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m ms_ops")
    commands = parser.add_subparsers(dest="command", required=True)
    summary = "describe this machine, and run every operator forward and backward against known answers"
    check = commands.add_parser("check", help=summary, description=summary)
    check.add_argument(
        "--device",
        type=lambda name: {"cpu": "CPU", "ascend": "Ascend"}.get(name.lower(), name),
        choices=("CPU", "Ascend"),
        help="by default, the one that MindSpore picks",
    )
    return 0 if run(parser.parse_args().device) else 1


if __name__ == "__main__":
    sys.exit(main())
