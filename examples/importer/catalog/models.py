from uuid import uuid4

from django.db import models


class Category(models.Model):
    name = models.TextField(primary_key=True)


class Product(models.Model):
    pk = models.CompositePrimaryKey("customer", "sku")
    customer = models.TextField()
    sku = models.TextField()
    category = models.ForeignKey(Category, models.PROTECT)


class Import(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid4)
    customer = models.TextField()
    file = models.FileField()
    batch_id = models.TextField(default="")
    report = models.TextField(default="")

    class Meta:
        constraints = (
            models.UniqueConstraint(
                fields=["customer"], condition=models.Q(report=""), name="one_running_import"
            ),
        )
