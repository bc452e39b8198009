"""The commands that list and control what is in the database, each with its subcommands."""
