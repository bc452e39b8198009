"""The module that the demo's workers load. It waits for the database's URL on stdin."""

import os
import threading

from stepwell.cli.demo import shop
from stepwell.cli.demo.workers import BASE_URL_VARIABLE, MODEL_VARIABLE


def _end_with_the_demo() -> None:
    """Exits when stdin closes. The demo holds the other end, which closes however the demo ends."""
    os.read(0, 1)
    os._exit(1)


url = input()
threading.Thread(target=_end_with_the_demo, daemon=True).start()
model = shop.model_at(os.environ[MODEL_VARIABLE], os.environ[BASE_URL_VARIABLE] or None)
app = shop.support_agent(url, model).app
