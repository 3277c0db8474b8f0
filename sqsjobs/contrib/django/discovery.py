"""Setting Django up in a worker, a Lambda function or a command, and finding each app's jobs."""

import os
from functools import cache
from types import ModuleType

import django
from django.apps import apps
from django.conf import settings
from django.db import connections
from django.utils.module_loading import module_has_submodule

from sqsjobs.contrib.django import django_internals, set_up
from sqsjobs.contrib.django.apps import SqsJobsConfig
from sqsjobs.core.definition import discovery
from sqsjobs.core.execute.delivery import current_delivery
from sqsjobs.errors import AppImportError, SqsJobsError


def load() -> None:
    """Set Django up, and import each app's `jobs` module, and its `tasks` if we run those.

    Raises:
        AppImportError: The project, or one of those modules, cannot be imported.
    """
    if not apps.ready:
        try:
            django.setup()
        except SqsJobsError:
            raise
        except Exception as error:
            raise AppImportError("Setting Django up failed. Mend the error above.") from error
    set_up.register()
    _import_from_each_app("jobs")
    if _uses_our_task_backend():
        from sqsjobs.contrib.django.tasks import register_tasks

        for module in _import_from_each_app("tasks"):
            register_tasks(module)
    _disconnect_before_each_fork()


def _uses_our_task_backend() -> bool:
    backends = getattr(settings, "TASKS", {}).values()
    return any(backend["BACKEND"].startswith(SqsJobsConfig.name) for backend in backends)


def _import_from_each_app(name: str) -> list[ModuleType]:
    modules = []
    for app in apps.get_app_configs():
        if app.name != SqsJobsConfig.name and app.module and module_has_submodule(app.module, name):
            modules += discovery.import_tree(f"{app.name}.{name}")
    return modules


@cache
def _disconnect_before_each_fork() -> None:
    """On Lambda, jobs run in a fork, which must not share connections that the import opened."""
    os.register_at_fork(before=_disconnect)


def _disconnect() -> None:
    if current_delivery.get(None):
        return  # A running job is forking, and may still need its connections.
    for connection in connections.all(initialized_only=True):
        if not django_internals.in_atomic_block(connection):
            connection.close()
            django_internals.close_pool(connection)
