"""Creates the schema, or takes over one that is there."""

from django.db import migrations, models

from stepwell.django.schema import UpdateSchema


class Migration(migrations.Migration):
    initial = True
    operations = (
        UpdateSchema(queue=38, agents=25, sql=1),
        migrations.CreateModel(
            name="StepwellJob",
            fields=[
                ("id", models.BigIntegerField(primary_key=True, serialize=False)),
                ("worker", models.TextField()),
            ],
            options={
                "managed": False,
                "base_manager_name": "_no_rows",
                "verbose_name": "job",
                "default_permissions": (),
                "permissions": (
                    ("view_job", "Can view jobs"),
                    ("control_job", "Can retry and cancel jobs"),
                ),
            },
        ),
    )
