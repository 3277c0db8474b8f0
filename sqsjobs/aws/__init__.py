"""Calls to AWS. This is the only package that imports boto3 or botocore.

- `clients` builds boto3 clients and makes calls with them.
- `errors` translates botocore's errors into ours.
- `signed_http` makes calls from an event loop, without boto3's overhead.
- `s3` and `lambda_api` hold the calls that we make to those two services.

Importing boto3 is slow, so other packages import these modules only once they need AWS.
"""
