"""The `fleet` fixture: nodes with the workers of `fleet_app`, here or in processes."""

import json
from contextlib import contextmanager

import pytest

from stepwell import App
from tests.runtime.fleet_app import define
from tests.support.board import Board
from tests.support.nodes import Nodes

QUICK = {"lease": 2, "poll": 0.1, "grace": 0}


class Fleet:
    def __init__(self, nodes, board, sql):
        self.board = board
        self._nodes = nodes
        self._sql = sql

    def process(self, *, url=None, wait=True, **settings):
        given = {
            "settings": QUICK | settings,
            "folder": str(self.board.folder),
            "schema": self._nodes.schema,
        }
        env = {"FLEET": json.dumps(given)}
        return self._nodes.start("tests.runtime.fleet_app:app", env=env, url=url, wait=wait)

    def running(self, *, url=None, polling=True, **settings):
        """A node in this process."""
        app = App(url or self._nodes.url, schema=self._nodes.schema, **QUICK | settings)
        define(app, self.board, self._nodes.schema)
        if not polling:  # Longer than an app accepts, so that no poll can hide a lost wake-up.
            object.__setattr__(app._core.database.settings, "poll", 3600)
        return app.running()

    def enqueue(self, worker, count=1, **arguments):
        """In SQL, so that no node hears of it except through the database."""
        query = "select enqueue(%s, %s::json, max_attempts => 1) from generate_series(1, %s)"
        return self._sql.column(query, worker, json.dumps(arguments), count)


@pytest.fixture
def fleet(url, schema, sql, tmp_path):
    # Two attempts at one job want the same key, so the second waits for the first one's lock.
    sql("create table written (job bigint primary key, attempt integer)")
    board = Board(tmp_path)
    with Nodes(url, schema) as nodes:
        yield Fleet(nodes, board, sql)
    board.open()  # Ends this process's worker threads.
    board.open("begin")


@contextmanager
def holding_up_claims(sql):
    """A claim that has chosen its jobs waits for the block to end. Yields a test for that."""
    sql(
        "create function held_up() returns trigger language plpgsql set lock_timeout = 0"
        " as 'begin perform pg_advisory_xact_lock(tg_relid::bigint); return new; end';"
        "create trigger held_up before update on live_jobs for each row execute function held_up();"
        "select pg_advisory_lock('live_jobs'::regclass::bigint)"
    )
    try:
        yield lambda: sql(
            "select from pg_locks where objid = 'live_jobs'::regclass and not granted"
        )
    finally:
        sql("select pg_advisory_unlock_all()")
