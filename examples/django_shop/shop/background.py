"""The stepwell app, on Django's database. It imports no models, so migrations may import it."""

from django.db import connection
from psycopg.conninfo import make_conninfo

from stepwell import App


def database_url() -> str:
    database = connection.settings_dict
    return make_conninfo(
        dbname=database["NAME"],
        user=database["USER"] or None,
        password=database["PASSWORD"] or None,
        host=database["HOST"] or None,
        port=database["PORT"] or None,
        sslmode=database["OPTIONS"].get("sslmode"),
    )


app = App(database_url(), imports=["shop.jobs"])
