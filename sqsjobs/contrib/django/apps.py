"""Applying `settings.SQSJOBS`, and making the outbox known to workers."""

from collections.abc import Mapping
from typing import Any

from django.apps import AppConfig
from django.conf import settings as django_settings
from django.core.signals import setting_changed

from sqsjobs import settings
from sqsjobs.errors import ConfigurationError


class SqsJobsConfig(AppConfig):
    name = "sqsjobs.contrib.django"
    label = "sqsjobs"

    def ready(self) -> None:
        self._applied: dict[str, Any] = {}
        earlier: Any = settings.configured()  # from the command line, which outranks settings.py
        self._apply()
        settings.configure(**earlier)
        setting_changed.connect(self._apply)

        # These import the model, which Django allows only now.
        from sqsjobs.contrib.django import feature, outbox
        from sqsjobs.contrib.outbox import relay

        feature.register()
        relay.register(outbox.databases)

    def _apply(self, setting: str = "SQSJOBS", **_: object) -> None:
        if setting != "SQSJOBS":
            return
        given = getattr(django_settings, "SQSJOBS", {})
        if not isinstance(given, Mapping):
            raise ConfigurationError('settings.SQSJOBS must be a dict, like {"PREFIX": "shop-"}.')
        values = {name.lower().removeprefix("sqsjobs_"): value for name, value in given.items()}
        settings.configure(**dict.fromkeys(self._applied) | values)
        self._applied = values
