from uuid import uuid4

from django.db import models


class Book(models.Model):
    title = models.CharField(max_length=100, default="")


class Novel(Book):
    pass


class Card(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid4)


class Loan(models.Model):
    pk = models.CompositePrimaryKey("book_id", "day")
    book = models.ForeignKey(Book, models.CASCADE)
    day = models.DateField()
