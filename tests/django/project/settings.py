import os

from psycopg.conninfo import conninfo_to_dict

_options = conninfo_to_dict(os.environ["PROJECT_DATABASE"])

SECRET_KEY = "for tests"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
INSTALLED_APPS = ["stepwell.django", "shop"]
STEPWELL = {"grace": 5}
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.postgresql",
        **{key.upper(): _options.pop(key, "") for key in ("user", "password", "host", "port")},
        "NAME": _options.pop("dbname"),
        "OPTIONS": _options,
    }
}
