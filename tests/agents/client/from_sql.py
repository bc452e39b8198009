"""Calling the entry points as another program does."""

import json


async def publish(app):
    """Leaves the app's agents published, with no node running."""
    async with app.running():
        pass


def start(sql, *arguments, **options):
    """The run's id. A dict or a list is sent as a JSON literal."""
    return _call(sql, "select run_id from start_conversation", arguments, options)


def send(sql, *arguments, **options):
    return _call(sql, "select send_message", arguments, options)


def _call(sql, opening, arguments, options):
    places = ["%s"] * len(arguments) + [f"{name} => %s" for name in options]
    values = [
        json.dumps(each) if isinstance(each, dict | list) else each
        for each in (*arguments, *options.values())
    ]
    return sql.value(f"{opening}({', '.join(places)})", *values)
