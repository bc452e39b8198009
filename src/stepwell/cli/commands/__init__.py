"""One module per command. A command defers its slow imports until it runs."""
