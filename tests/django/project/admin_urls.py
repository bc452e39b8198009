from django.contrib import admin
from django.urls import path

from stepwell.django.admin import JobAdmin, StepwellJob

other = admin.AdminSite(name="other")
other.register(StepwellJob, JobAdmin)

urlpatterns = [path("admin/", admin.site.urls), path("other/", other.urls)]
