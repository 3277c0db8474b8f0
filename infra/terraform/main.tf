terraform {
  required_version = ">= 1.9"

  required_providers {
    aws = {
      source  = "hashicorp/aws"
      version = ">= 6.8, < 7" # earlier ones refuse messages over 256 KiB
    }
  }
}

data "aws_caller_identity" "this" {}
data "aws_partition" "this" {}
data "aws_region" "this" {}

locals {
  name   = "${var.prefix}sqsjobs"
  region = data.aws_region.this.region

  # For format(), with a service and a resource. ARNs made this way can be reviewed in a plan.
  arn = "arn:${data.aws_partition.this.partition}:%s:${local.region}:${data.aws_caller_identity.this.account_id}:%s"

  settings = {
    SQSJOBS_PREFIX = var.prefix
    SQSJOBS_BUCKET = aws_s3_bucket.payloads.bucket
  }
  environment = merge(var.environment, local.settings, { SQSJOBS_APP = var.app })
}
