"""Attaching the Django integration to the core."""

from functools import cache

from sqsjobs.contrib import model_loading
from sqsjobs.contrib.django import asgiref_internals, django_internals
from sqsjobs.contrib.django.job_connections import JobConnections
from sqsjobs.contrib.django.transactions import DjangoTransactions
from sqsjobs.core import extensions
from sqsjobs.core.dispatch import transactions


@cache
def register() -> None:
    """Make dispatches wait for Django's commits, and look after its connections around each run.

    The app's `ready()` calls this. So does `sqsjobs/_built_ins.py` when DJANGO_SETTINGS_MODULE is
    set, so that a project which has forgotten to install the app does not send jobs too early.

    Raises:
        ConfigurationError: The installed release of Django or asgiref is not one that we can use.
    """
    django_internals.check()
    asgiref_internals.check()
    transactions.register("django", DjangoTransactions())
    extensions.register("django", JobConnections, lambda options: True)
    model_loading.register()
