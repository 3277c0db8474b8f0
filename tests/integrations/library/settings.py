import os

import django
import sqlalchemy as sa


def database(text):
    url = sa.make_url(text)
    return {
        "ENGINE": f"django.db.backends.{'postgresql' if url.host else 'sqlite3'}",
        "NAME": url.database,
        "HOST": url.host or "",
        "PORT": url.port or "",
        "USER": url.username or "",
        "CONN_MAX_AGE": None,
    }


DATABASES = {
    "default": database(os.environ.get("TEST_DATABASE", "sqlite:///default.db")),
    "other": database("sqlite:///other.db"),
}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
INSTALLED_APPS = ["sqsjobs.contrib.django", "tests.integrations.library"]
TASKS_PACKAGE = "django.tasks" if django.VERSION >= (6,) else "django_tasks"
TASKS = {
    "default": {"BACKEND": "sqsjobs.contrib.django.tasks.Backend", "QUEUES": ["default", "mail"]},
}
TASKS["immediate"] = {"BACKEND": f"{TASKS_PACKAGE}.backends.immediate.ImmediateBackend"}
