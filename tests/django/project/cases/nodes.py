"""Nodes and child processes under test."""

# ruff: noqa: PT009

from django.db import connection
from shop.jobs import write
from shop.models import Note

from cases import workers
from stepwell.django import app, testing


class Nodes(testing.TransactionTestCase):
    async def test_a_node_and_its_child_use_the_test_database(self):
        async with app.running() as node:
            ended = await app.jobs.wait((await workers.isolated.enqueue()).id, timeout=90)
            self.assertEqual(ended.result, connection.settings_dict["NAME"])
            await app.jobs.wait((await write.enqueue("a")).id, timeout=90)
            self.assertNotIn("listener", node.health().warnings)
        self.assertEqual(await Note.objects.acount(), 2)
