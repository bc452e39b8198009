import pytest


@pytest.fixture
def events():
    return []


@pytest.fixture
def define(app, events):
    """Defines a resource that notes its opening and closing, and calls the given functions."""

    def define(name, *, plain=False, opening=lambda: None, closing=lambda: None):
        def on_thread():
            opening()
            events.append(f"open {name}")
            yield [name]
            closing()
            events.append(f"close {name}")

        async def on_loop():
            await (opening() or nothing())
            events.append(f"open {name}")
            yield [name]
            await (closing() or nothing())
            events.append(f"close {name}")

        function = on_thread if plain else on_loop
        function.__name__ = name
        return app.resource(function)

    return define


async def nothing(): ...
