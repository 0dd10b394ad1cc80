"""One file for each subcommand of `stepwell`, whose `main` takes the parsed arguments."""
