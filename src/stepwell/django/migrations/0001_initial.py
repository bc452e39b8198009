"""Creates the schema, or takes over one that is there."""

from django.db import migrations

from stepwell.django.schema import UpdateSchema


class Migration(migrations.Migration):
    initial = True
    operations = (UpdateSchema(queue=37, agents=19, sql=1),)
