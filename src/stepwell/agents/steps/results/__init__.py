"""How the value that a tool returns becomes the text and the files that the model is given."""
