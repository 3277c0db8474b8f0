"""The test app, and the features that use the store."""

from sqsjobs.middleware import RateLimited, ThrottlesExceptions, WithoutOverlapping
from tests.support.app import Scripted


class Limited(Scripted):
    def middleware(self):
        return [RateLimited("all", limit=100), WithoutOverlapping("all"), ThrottlesExceptions()]


class Unique(Scripted):
    unique_for = 60


class Debounced(Scripted):
    debounce = 0.1
