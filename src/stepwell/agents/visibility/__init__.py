"""The one rule for what the model is shown and what a reader is shown."""
