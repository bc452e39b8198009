"""Running attempts in child processes, for workers with `isolate="process"`.

The node keeps the claim, the slot, the timeout and the span. The child, called the runner, makes an
ordinary attempt. Between them stands a keeper, which ends the runner and all that it has started.
"""
