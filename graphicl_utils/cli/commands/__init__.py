"""Each module here with `configure` and `run` is a subcommand of `graphicl`."""
