"""A Django shop whose worker and agent write through the ORM, exactly once.

PGDATABASE and the like say where the database is. The model is scripted, so it needs no key.

python manage.py migrate
python manage.py shell -c "from shop.orders import place; place(1250)"
python manage.py stepwell worker
python manage.py stepwell chat shop.jobs:support "Please refund order 1."
python manage.py test
"""

import os

from django.core.management import execute_from_command_line

if __name__ == "__main__":
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "shop.settings")
    execute_from_command_line()
