"""What happens when Django loads the app."""

from collections.abc import Mapping
from typing import Any

from django.apps import AppConfig
from django.conf import settings as django_settings
from django.core.signals import setting_changed

from sqsjobs import settings
from sqsjobs.errors import ConfigurationError


class SqsJobsConfig(AppConfig):
    """Applies `settings.SQSJOBS`, attaches the integration, and makes its outboxes known."""

    name = "sqsjobs.contrib.django"
    label = "sqsjobs"

    def ready(self) -> None:
        self._applied_names: list[str] = []
        # What has been configured so far came from the command line, which outranks settings.py.
        from_command_line: Any = settings.configured()
        self._apply_settings()
        settings.configure(**from_command_line)
        setting_changed.connect(self._apply_settings)

        # `outbox` imports our model, which Django does not allow until the apps are loaded.
        from sqsjobs.contrib.django import outbox, set_up
        from sqsjobs.contrib.outbox import relay

        set_up.register()
        relay.register(outbox.databases)

    def _apply_settings(self, setting: str = "SQSJOBS", **_: object) -> None:
        if setting != "SQSJOBS":
            return
        given = getattr(django_settings, "SQSJOBS", {})
        if not isinstance(given, Mapping):
            raise ConfigurationError('settings.SQSJOBS must be a dict, like {"PREFIX": "shop-"}.')
        values = {name.lower().removeprefix("sqsjobs_"): value for name, value in given.items()}
        # None undoes a value that was applied before, as when a test's `override_settings` ends.
        undone = dict.fromkeys(self._applied_names)
        settings.configure(**undone | values)
        self._applied_names = list(values)
