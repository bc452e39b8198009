# ruff: noqa: PT009

from shop.jobs import support
from shop.orders import place
from stepwell.django.testing import TestCase


class ShopTests(TestCase):
    def test_an_order_gets_a_receipt(self):
        order = place(1250)
        self.stepwell.drain_sync()
        order.refresh_from_db()
        self.assertEqual(order.receipt, "paid $12.50")

    def test_an_order_is_refunded_only_once(self):
        order = place(1250)
        for answer in ("is refunded", "left to refund"):
            run = support.start_sync(f"Please refund order {order.id}.")
            self.stepwell.drain_sync()
            self.assertIn(answer, run.result_sync(timeout=0).output)
        self.assertEqual(order.refund_set.get().cents, 1250)
