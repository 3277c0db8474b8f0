from django.db import migrations, models
from django.db.models.functions import Now


class Migration(migrations.Migration):
    initial = True
    operations = [  # noqa: RUF012
        migrations.CreateModel(
            name="OutboxJob",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("queue", models.CharField(max_length=255)),
                ("job", models.CharField(max_length=256)),
                ("payload", models.TextField()),
                ("deduplication_id", models.CharField(max_length=128, null=True)),
                ("created_at", models.DateTimeField(db_default=Now())),
            ],
            options={"db_table": "sqsjobs_outbox", "default_permissions": ()},
        ),
    ]
