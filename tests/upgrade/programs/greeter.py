"""Enqueues two unique jobs, and prints their ids. Its app is also run as a node."""

from pydantic import BaseModel

from stepwell import App, Job

app = App()


class Guest(BaseModel):
    name: str
    title: str | None = None


@app.worker(unique=True)
async def greet(job: Job, guest: Guest, lang: str = "en") -> str:
    return f"Hello, {guest.name}"


if __name__ == "__main__":
    print(greet.enqueue_sync(Guest(name="Ada")).id, greet.enqueue_sync(Guest(name="Bo"), "en").id)
