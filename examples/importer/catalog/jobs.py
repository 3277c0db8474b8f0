import csv
from datetime import timedelta
from io import TextIOWrapper

from catalog.models import Category, Import, Product
from sqsjobs import Job, Ref, batch, current_job
from sqsjobs.middleware import WithoutOverlapping


class Load(Job):
    """If it is killed, its next run reads the file again and adds only the rows that are new."""

    upload: Ref[Import]

    queue = "loads"
    tries = 3
    timeout = timedelta(hours=1)

    def handle(self) -> None:
        upload = self.upload
        plan = batch(name="import", allow_failures=True, always=Report(upload=upload))
        with plan.open(key=f"import-{upload.pk}") as rows, upload.file.open("rb") as file:
            upload.batch_id = rows.id
            upload.save(update_fields=["batch_id"])
            reader = csv.DictReader(
                TextIOWrapper(file, "utf-8-sig", newline=""), restkey="extra", restval=""
            )
            jobs = (
                ImportRow(customer=upload.customer, line=reader.line_num, cells=row)
                for row in reader
            )
            rows.add(jobs, key=lambda job: job.line)

    def failed(self, error: BaseException) -> None:
        self.upload.report = "The file could not be read."
        self.upload.save(update_fields=["report"])


class ImportRow(Job):
    customer: str
    line: int
    cells: dict[str, str | list[str]]

    tries = 3
    fail_on = (KeyError, Category.DoesNotExist)

    def middleware(self):
        return [WithoutOverlapping(slots=20)]  # for the database's sake, however many workers run

    def handle(self) -> None:
        category = Category.objects.get(name=self.cells["category"])
        Product.objects.update_or_create(
            customer=self.customer, sku=self.cells["sku"], defaults={"category": category}
        )


class Report(Job):
    upload: Ref[Import]

    tries = 3

    def handle(self) -> None:
        status = current_job().batch.status()
        self.upload.report = f"{status.done} imported, {status.failed} failed"
        self.upload.save(update_fields=["report"])
