"""Have botocore read its service models once for each process, and not once for each session.

sqsjobs makes a new boto3 session whenever its settings change, which is several times in most
tests. Reading the models is most of what a new session's first client costs. The models are
constant data: credentials, regions and endpoints are still looked up anew by every session.
"""

import functools

import botocore.loaders
import botocore.session

_loader_for = functools.cache(botocore.loaders.create_loader)


def share_between_sessions():
    """Give every botocore session that is made from now on the same loader."""
    botocore.session.create_loader = _shared_loader


def _shared_loader(search_path):
    loader = _loader_for(search_path)
    # Each boto3 session adds boto3's own folder to the list, which would grow without end.
    loader.search_paths[:] = dict.fromkeys(loader.search_paths)
    return loader
