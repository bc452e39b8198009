"""The one model, which has no table. Django's admin, its log and its permissions need a model.

Django also sends its signals about migrations only for an app that has this module.
"""

from typing import Any

from django.db import models


class _NoRows(models.Manager["StepwellJob"]):
    """Keeps `dumpdata`, and whatever else reads every model, from querying a missing table."""

    def get_queryset(self) -> models.QuerySet["StepwellJob"]:
        return super().get_queryset().none()


# It is not named Job, because `manage.py shell` would then import it over a project's own Job.
class StepwellJob(models.Model):
    """Stands for a job in the admin. Jobs are read through `app.jobs`, not through the ORM."""

    id: Any = models.BigIntegerField(primary_key=True)
    worker: Any = models.TextField()

    _no_rows = _NoRows()

    class Meta:
        managed = False
        base_manager_name = "_no_rows"
        verbose_name = "job"
        default_permissions = ()
        permissions = (("view_job", "Can view jobs"), ("control_job", "Can retry and cancel jobs"))

    def __str__(self) -> str:
        return f"{self.worker} #{self.id}"
