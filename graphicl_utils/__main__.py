"""`python -m graphicl_utils` is the `graphicl` command."""

from graphicl_utils.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
