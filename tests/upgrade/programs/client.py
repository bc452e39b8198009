"""WAY: enqueues a job for each line of input, and prints the line once that has committed."""

import sys

import psycopg

from stepwell import App, NewJob

app = App()


def by_itself(conn, name):
    app.enqueue_sync(NewJob.named("greet", {"name": name}))


def in_a_transaction(conn, name):
    app.enqueue_sync(NewJob.named("greet", {"name": name}), conn=conn)


def by_a_trigger(conn, name):
    conn.execute("insert into public.guests values (%s)", [name])


if __name__ == "__main__":
    enqueue = globals()[sys.argv[1]]
    with psycopg.connect(app.url) as conn:
        for line in sys.stdin:
            enqueue(conn, line.strip())
            conn.commit()
            print(line.strip(), flush=True)
