"""The Django app. Add `sqsjobs.contrib.django` to INSTALLED_APPS.

Start reading at `set_up.py`. Everything undocumented that we use of Django is in
`django_internals.py`, and of asgiref in `asgiref_internals.py`.
"""
