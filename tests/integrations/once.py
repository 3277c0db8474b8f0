from tests.support.app import Scripted


class Once(Scripted):
    unique_for = 3600
