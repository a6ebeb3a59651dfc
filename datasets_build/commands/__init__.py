"""The subcommands of `conceptbench build`."""
