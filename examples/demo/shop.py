"""A small shop's jobs."""

from pathlib import Path
from tempfile import gettempdir

from sqsjobs import Job

PRINTER_JAM = Path(gettempdir(), "shop-printer-jam")  # while this file exists, printing fails


class ProcessOrder(Job):
    order_id: int

    def handle(self) -> None:
        print(f"Order {self.order_id} is on its way.")


class SendReminder(Job):
    email: str

    async def handle(self) -> None:
        print(f"Reminded {self.email}.")


class ChargeCard(Job):
    order_id: int

    tries = 3
    backoff = 1

    def handle(self) -> None:
        if self.attempts < 3:
            raise ConnectionError("the bank did not answer")
        print(f"Order {self.order_id} is paid for.")


class PrintLabel(Job):
    order_id: int

    def handle(self) -> None:
        if PRINTER_JAM.exists():
            raise OSError("the printer is jammed")
        print(f"Printed the label of order {self.order_id}.")

    def failed(self, error: BaseException) -> None:
        print(f"Order {self.order_id} has no label: {error}.")
