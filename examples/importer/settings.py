import os

SECRET_KEY = "only for this example"
ALLOWED_HOSTS = ["127.0.0.1", "localhost"]
ROOT_URLCONF = "catalog.views"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
MEDIA_ROOT = "uploads"
INSTALLED_APPS = ["sqsjobs.contrib.django", "catalog"]

# PGHOST, PGPORT, PGUSER and PGPASSWORD say where the server is.
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": os.environ.get("PGDATABASE", "postgres"),
        "CONN_MAX_AGE": 600,
    }
}
