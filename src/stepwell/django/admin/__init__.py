"""Jobs in Django's admin. Django imports this package only if the admin is installed."""

from django.contrib import admin

from stepwell.django.admin.job_admin import JobAdmin
from stepwell.django.models import StepwellJob

__all__ = ["JobAdmin", "StepwellJob"]

admin.site.register(StepwellJob, JobAdmin)
