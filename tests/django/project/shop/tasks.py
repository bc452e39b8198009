import asyncio
import os
import signal
import threading

from django.tasks import task

from shop.models import Note

release = threading.Event()
calls = []


class Outer:
    class Refused(Exception):
        pass


@task
def echo(*args, **kwargs):
    calls.append(args)
    return args, kwargs


@task(queue_name="mail")
async def count_async(text):
    await Note.objects.acreate(text=text)
    return [await Note.objects.acount(), threading.current_thread().name]


@task(takes_context=True)
def describe(context, text):
    result = context.task_result
    return [text, context.attempt, result.id, result.status, context.job.id]


@task(takes_context=True)
def fail(context, times=99):
    if context.attempt <= times:
        raise Outer.Refused(f"attempt {context.attempt}")
    return context.attempt


@task
async def fail_async():
    raise Outer.Refused("async")


@task
def leave():
    raise SystemExit(3)


@task
def give_a_set():
    return {1}


@task
def give_too_much():
    return "x" * 2**24


@task
def hold():
    return release.wait(60)


@task(backend="hasty")
async def hang():
    await asyncio.Event().wait()


@task(takes_context=True)
def write(context, text, failures=0):
    context.job.atomic()
    Note.objects.create(text=text)
    if context.attempt <= failures:
        raise Outer.Refused(text)


@task(takes_context=True, queue_name="mail")
def kill_the_first_node(context):
    if context.attempt == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    return os.getpid()


def plain():
    calls.append("plain")
    return "called"


def _renamed():
    return "found"


renamed = task(_renamed)
