"""The step with `on="end"`, which runs after its run and so commits no transition."""
