"""The outbox's table."""

from django.db import models
from django.db.models.functions import Now


class OutboxJob(models.Model):
    """A committed job that has not yet been sent to its queue."""

    id = models.BigAutoField(primary_key=True)
    queue = models.CharField(max_length=255)
    job = models.CharField(max_length=256)
    payload = models.TextField()
    deduplication_id = models.CharField(max_length=128, null=True)
    created_at = models.DateTimeField(db_default=Now())

    class Meta:
        db_table = "sqsjobs_outbox"
        default_permissions = ()
