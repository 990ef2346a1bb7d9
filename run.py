"""Set up .venv and run the kit: `python run.py` for the main job, `python run.py --help` for the rest."""

# This file must parse on any Python, so that an old one gets the message below and not a SyntaxError.
import os
import sys

if sys.version_info < (3, 11):  # noqa: UP036
    sys.exit(
        "The kit needs Python 3.11 or newer, and this is Python " + sys.version.split()[0] + ".\n"
        "Install one from python.org, then run `python3 run.py` (on Windows, `py -3 run.py`)."
    )

if __name__ == "__main__":
    root = os.path.dirname(os.path.realpath(__file__))  # noqa: PTH120
    sys.path.insert(0, root)
    try:
        from graphicl_utils.cli.launcher import main
    except ModuleNotFoundError as error:
        sys.exit(
            str(error) + ". Install a whole Python, from python.org or with: sudo apt install python3-full"
        )

    sys.exit(main(root, sys.argv[1:]))
