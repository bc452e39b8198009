"""The statements that move a job through its life: enqueue, claim and finish."""
