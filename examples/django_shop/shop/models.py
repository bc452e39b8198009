from django.db import models


class Order(models.Model):
    cents = models.PositiveIntegerField()
    receipt = models.TextField(default="")


class Refund(models.Model):
    order = models.ForeignKey(Order, on_delete=models.CASCADE)
    cents = models.PositiveIntegerField()
