"""The project with Django's admin, and with settings that the admin must cope with."""

from settings import *  # noqa: F403

from stepwell.queue.encryption.keyring import new_key

INSTALLED_APPS = [
    "stepwell.django",
    "shop",
    *(
        f"django.contrib.{name}"
        for name in ("admin", "auth", "contenttypes", "sessions", "messages", "staticfiles")
    ),
]
STEPWELL = {"grace": 5, "schema": 'Odd "jobs" %s', "encryption_keys": [new_key()]}
ROOT_URLCONF = "admin_urls"
STATIC_URL = "static/"
TIME_ZONE = "Asia/Tokyo"
USE_THOUSAND_SEPARATOR = True
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]
