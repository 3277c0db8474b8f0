"""The Django app. Add `sqsjobs.contrib.django` to INSTALLED_APPS."""
