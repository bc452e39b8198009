"""The project's one app, on the database of its settings."""

from django.core.exceptions import ImproperlyConfigured

from stepwell import App, ConfigError
from stepwell.django import conf
from stepwell.django.database import DjangoDatabase
from stepwell.django.task_settings import declared_queues

database = DjangoDatabase(conf.alias())

try:
    app = App(database, **conf.app_options() | {"queues": declared_queues()})
except ConfigError as error:
    raise ImproperlyConfigured(f"in STEPWELL, {error}") from None
