"""The backend for `django.tasks`.

It is not called `tasks`, because Celery and others import that module of every installed app.
"""

import django
from django.core.exceptions import ImproperlyConfigured

if django.VERSION < (6,):
    raise ImproperlyConfigured(
        f"stepwell's backend for django.tasks needs Django 6, but this is {django.__version__}: "
        "upgrade Django, or define the tasks with @app.worker"
    )
