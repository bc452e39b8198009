from shop.background import app
from shop.models import Order
from stepwell import Job


@app.worker(queue="mail")
def write_receipt(job: Job, order_id: int) -> None:
    # The ORM's writes are not part of the job's commit, so they must be safe to repeat.
    order = Order.objects.get(id=order_id)
    order.receipt = f"paid ${order.cents / 100:.2f}"
    order.save(update_fields=["receipt"])
