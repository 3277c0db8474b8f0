"""The start-up checks on the undocumented parts of Django, asgiref and SQLAlchemy."""

import pytest
from asgiref.sync import SyncToAsync
from django.apps import apps
from django.db.backends.base.base import BaseDatabaseWrapper
from sqlalchemy.orm import sessionmaker
from sqlalchemy.util import concurrency

from sqsjobs.contrib.django import set_up as django_set_up
from sqsjobs.contrib.django import tasks
from sqsjobs.contrib.sqlalchemy import set_up as sqlalchemy_set_up
from sqsjobs.contrib.sqlalchemy import watch
from sqsjobs.errors import ConfigurationError


@pytest.fixture
def start_django(monkeypatch):
    """The app's `ready()`, made to set the integration up as if for the first time."""
    monkeypatch.setattr(django_set_up, "register", django_set_up.register.__wrapped__)
    return apps.get_app_config("sqsjobs").ready


@pytest.mark.parametrize(
    ("library", "owner", "name"),
    [
        ("Django", BaseDatabaseWrapper, "run_and_clear_commit_hooks"),
        ("asgiref", SyncToAsync, "context_to_thread_executor"),
    ],
)
def test_django_does_not_start_if_an_attribute_is_gone(
    start_django, monkeypatch, library, owner, name
):
    monkeypatch.delattr(owner, name)
    with pytest.raises(ConfigurationError, match=rf"{library} \d.*{name}.*Upgrade sqsjobs"):
        start_django()


def test_django_does_not_start_if_commit_callbacks_are_kept_differently(start_django, monkeypatch):
    def on_commit(connection, callback):
        connection.run_on_commit.append(callback)

    monkeypatch.setattr(BaseDatabaseWrapper, "on_commit", on_commit)
    with pytest.raises(ConfigurationError, match="on_commit callbacks in another form"):
        start_django()


def test_the_task_backend_does_not_start_if_it_could_not_set_a_return_value(monkeypatch):
    monkeypatch.delattr(tasks.base.TaskResult, "_return_value")
    with pytest.raises(ConfigurationError, match="_return_value"):
        tasks.Backend("default", {})


def test_watch_raises_if_an_attribute_of_sqlalchemy_is_gone(monkeypatch):
    as_if_first_call = sqlalchemy_set_up._attach_to_core.__wrapped__
    monkeypatch.setattr(sqlalchemy_set_up, "_attach_to_core", as_if_first_call)
    monkeypatch.delattr(concurrency, "in_greenlet")
    with pytest.raises(ConfigurationError, match=r"SQLAlchemy \d.*in_greenlet.*Upgrade sqsjobs"):
        watch(sessionmaker())
