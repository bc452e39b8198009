"""The app for a new process, which must set Django up first: `stepwell.django.entry:app`."""

import django
from django.apps import apps

if not apps.ready:
    django.setup()

from stepwell.django.project import app

__all__ = ["app"]
