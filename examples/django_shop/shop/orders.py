from django.db import transaction

from shop.jobs import write_receipt
from shop.models import Order


def place(cents: int) -> Order:
    with transaction.atomic():
        order = Order.objects.create(cents=cents)
        write_receipt.enqueue_sync(order.id)
    return order
