from django.db import transaction

from shop.models import Note
from stepwell import Job
from stepwell.django import app


@app.worker
def write(job: Job, text: str) -> int:
    Note.objects.create(text=text)
    return Note.objects.count()


@app.worker
async def write_async(job: Job, text: str) -> int:
    await Note.objects.acreate(text=text)
    return await Note.objects.acount()


@app.worker
def write_atomically(job: Job, text: str, fail: bool = False) -> None:
    job.atomic()
    Note.objects.create(text=text)
    write.enqueue_sync(f"after {text}")
    transaction.on_commit(lambda: Note.objects.create(text=f"committed {text}"))
    if fail:
        raise ValueError(text)
