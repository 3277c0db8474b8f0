from django.db import transaction
from django.http import JsonResponse
from django.shortcuts import get_object_or_404
from django.urls import path
from django.views.decorators.http import require_POST

from shop.jobs import SendReceipt
from shop.models import Order


@require_POST
def checkout(request):
    with transaction.atomic():
        order = Order.objects.create(email=request.POST["email"])
        receipt = SendReceipt(order=order).dispatch()  # sent when the block commits
    return JsonResponse({"order": order.pk, "job": receipt.id})


def show(request, id):
    return JsonResponse({"receipt_sent": get_object_or_404(Order, pk=id).receipt_sent})


urlpatterns = [path("orders", checkout), path("orders/<int:id>", show)]
