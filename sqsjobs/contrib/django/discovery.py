"""Setting Django up in a worker, a Lambda function or a command, and finding each app's jobs."""

import os
import sys
from functools import cache

import django
from django.apps import apps
from django.conf import settings
from django.db import connections
from django.utils.module_loading import module_has_submodule

from sqsjobs.core.definition import discovery
from sqsjobs.core.execute.delivery import current_delivery
from sqsjobs.errors import AppImportError, SqsJobsError

APP = "sqsjobs.contrib.django"


def load() -> None:
    if not apps.ready:
        try:
            django.setup()
        except SqsJobsError:
            raise
        except Exception as error:
            raise AppImportError("Setting Django up failed. Mend the error above.") from error
    _import_from_each_app("jobs")
    if any(each["BACKEND"].startswith(APP) for each in getattr(settings, "TASKS", {}).values()):
        from sqsjobs.contrib.django.tasks import adopt_tasks

        for name in _import_from_each_app("tasks"):
            for inner in [each for each in sys.modules if f"{each}.".startswith(f"{name}.")]:
                adopt_tasks(sys.modules[inner])
    _share_nothing_with_forks()


def _import_from_each_app(module: str) -> list[str]:
    configs = [each for each in apps.get_app_configs() if each.name != APP and each.module]
    names = [
        f"{each.name}.{module}" for each in configs if module_has_submodule(each.module, module)
    ]
    for name in names:
        discovery.import_tree(name)
    return names


@cache
def _share_nothing_with_forks() -> None:
    """On Lambda, jobs run in a fork of the process that imported the app, and may have queried."""

    def disconnect() -> None:
        if current_delivery.get(None):  # a job's own fork is its own business
            return
        for connection in connections.all(initialized_only=True):
            if not connection.in_atomic_block:
                connection.close()
                getattr(connection, "close_pool", lambda: None)()

    os.register_at_fork(before=disconnect)
