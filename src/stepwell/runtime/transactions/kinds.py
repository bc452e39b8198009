"""Which kind of transaction each of a job's methods begins."""

from stepwell.errors import InvalidInput
from stepwell.runtime.concurrency import django_connections, django_lending, threads
from stepwell.runtime.connections import orms
from stepwell.runtime.connections.framework.testing_pool import outside_the_test
from stepwell.runtime.connections.pool import Runner
from stepwell.runtime.transactions.job_transaction import JobTransaction, Method
from stepwell.runtime.transactions.orm.connection import OrmConnection
from stepwell.runtime.transactions.orm.transaction import OrmTransaction
from stepwell.runtime.transactions.pool import TransactionPools
from stepwell.runtime.transactions.pooled import PooledTransaction


def new_transaction(
    method: Method, source: object, pools: TransactionPools, node: Runner
) -> JobTransaction:
    """An ORM is imported only here, once the worker has shown that the program uses it."""
    conn: OrmConnection
    if django_lending.lent and method != "atomic":
        raise InvalidInput(outside_the_test(f"{method}()"))
    if method in ("transaction", "transaction_sync"):
        return PooledTransaction(pools, method)
    if method == "atomic":
        if not django_connections.in_use():
            raise InvalidInput("atomic() is for Django's ORM, but Django is not set up")
        if threads.current() is None:
            raise InvalidInput(
                "atomic() must be called by a plain def worker, tool or step, on its own thread: "
                "Django has no async transactions, and other jobs share sync_to_async's thread"
            )
        from stepwell.runtime.transactions.orm.django_connection import DjangoConnection
        from stepwell.runtime.transactions.orm.django_savepoint import SavepointTransaction

        for tests_own in django_lending.lent:
            if tests_own.alias == source:
                return SavepointTransaction(pools, tests_own, node)

        conn = DjangoConnection(source)
    else:
        orms.require_sessionmaker(source, asynchronous=method == "session")
        from stepwell.runtime.transactions.orm.sqlalchemy_connection import SqlAlchemyConnection

        conn = SqlAlchemyConnection(source)
    return OrmTransaction(pools, method, source, conn, node)
