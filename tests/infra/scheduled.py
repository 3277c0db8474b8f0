"""Only workers import this, so that the schedule of the tests' own process stays empty."""

from sqsjobs import schedule
from tests.support.app import Scripted

schedule(Scripted(key="scheduled"), "* * * * *")
