resource "aws_dynamodb_table" "store" {
  name         = local.name
  billing_mode = "PAY_PER_REQUEST"
  hash_key     = "pk"
  range_key    = "sk"

  attribute {
    name = "pk"
    type = "S"
  }

  attribute {
    name = "sk"
    type = "S"
  }

  ttl {
    attribute_name = "expires"
    enabled        = true
  }

  # The table is still encrypted, with AWS's free key. true would use a billed KMS key.
  server_side_encryption {
    enabled = false
  }

  lifecycle {
    prevent_destroy = true
  }
}

resource "aws_s3_bucket" "payloads" {
  # Bucket names are shared by all accounts and regions.
  bucket = "sqsjobs-${substr(sha256(format(local.arn, "s3", local.name)), 0, 24)}"
}

resource "aws_s3_bucket_server_side_encryption_configuration" "payloads" {
  bucket = aws_s3_bucket.payloads.bucket

  rule {
    apply_server_side_encryption_by_default {
      sse_algorithm = "AES256"
    }
  }
}

resource "aws_s3_bucket_public_access_block" "payloads" {
  bucket                  = aws_s3_bucket.payloads.bucket
  block_public_acls       = true
  block_public_policy     = true
  ignore_public_acls      = true
  restrict_public_buckets = true
}

# Nothing else deletes payloads. Fewer days would take those of living jobs.
resource "aws_s3_bucket_lifecycle_configuration" "payloads" {
  bucket = aws_s3_bucket.payloads.bucket

  rule {
    id     = "sqsjobs"
    status = "Enabled"

    filter {
      prefix = "sqsjobs/"
    }

    expiration {
      days = 80
    }

    noncurrent_version_expiration {
      noncurrent_days = 1
    }
  }
}
