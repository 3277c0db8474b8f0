import pytest


@pytest.fixture(params=["worker", "lambda"])
def start(request, site):
    """Start consuming those queues, on each runtime in turn."""

    def consume(*queues):
        if request.param == "worker":
            return site.work("--queue", ",".join(queues or ["default"]))
        return site.function().keep_polling(*queues)

    return consume
