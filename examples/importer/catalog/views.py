from django.db import IntegrityError, transaction
from django.http import JsonResponse
from django.shortcuts import get_object_or_404
from django.urls import path

from catalog.jobs import Load
from catalog.models import Import
from sqsjobs import Batch


def start(request, customer):
    try:
        with transaction.atomic():
            upload = Import.objects.create(customer=customer, file=request.FILES["file"])
            Load(upload=upload).dispatch()
    except IntegrityError:
        return JsonResponse({"error": "An import is already running."}, status=409)
    return JsonResponse({"import": upload.pk}, status=202)


def follow(request, id):
    """GET shows the progress, and DELETE cancels."""
    upload = get_object_or_404(Import, pk=id)
    if not upload.batch_id:
        return JsonResponse({"error": "It has not started yet."}, status=409)
    rows = Batch.get(upload.batch_id)
    if request.method == "DELETE":
        rows.cancel()
    status = rows.status()
    counts = {name: getattr(status, name) for name in ("total", "done", "failed", "progress")}
    return JsonResponse({"batch": rows.id, **counts, "report": upload.report})


urlpatterns = [path("customers/<customer>/imports", start), path("imports/<uuid:id>", follow)]
