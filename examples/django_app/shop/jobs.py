from shop.models import Order
from sqsjobs import Job, Ref


class SendReceipt(Job):
    order: Ref[Order]

    tries = 3

    def handle(self) -> None:
        print(f"Sending the receipt for order {self.order.pk}")
        self.order.receipt_sent = True
        self.order.save()
