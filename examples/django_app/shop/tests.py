from django.test import TestCase

from shop.jobs import SendReceipt
from shop.models import Order
from sqsjobs.testing import fake


class CheckoutTests(TestCase):
    def test_the_receipt_is_sent(self):
        with fake() as jobs:
            self.client.post("/orders", {"email": "ada@example.com"})
            assert jobs.dispatched() == [SendReceipt(order=Order.objects.get())]
            jobs.drain()
        assert Order.objects.get().receipt_sent
