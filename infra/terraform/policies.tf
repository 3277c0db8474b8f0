locals {
  queue_arns  = [for queue in local.queues : format(local.arn, "sqs", queue.name)]
  failed_arns = [for queue in local.queues : format(local.arn, "sqs", queue.failed)]
  table_arn   = format(local.arn, "dynamodb", "table/${aws_dynamodb_table.store.name}")
  bucket_arn  = "arn:${data.aws_partition.this.partition}:s3:::${aws_s3_bucket.payloads.bucket}"
  objects_arn = "${local.bucket_arn}/sqsjobs/*"

  send      = ["sqs:GetQueueAttributes", "sqs:SendMessage"]
  consume   = ["sqs:ChangeMessageVisibility", "sqs:DeleteMessage", "sqs:ReceiveMessage"]
  use_store = ["dynamodb:DeleteItem", "dynamodb:GetItem", "dynamodb:PutItem", "dynamodb:Query"]

  statements = {
    producer = [
      { Action = concat(local.send, ["sqs:GetQueueUrl"]), Resource = local.queue_arns },
      { Action = local.use_store, Resource = [local.table_arn] },
      # Renewing a payload copies it.
      { Action = ["s3:GetObject", "s3:PutObject"], Resource = [local.objects_arn] },
    ]
    worker = [
      { Action = concat(local.send, local.consume), Resource = concat(local.queue_arns, local.failed_arns) },
      { Action = ["sqs:GetQueueUrl", "sqs:ListQueueTags", "sqs:TagQueue"], Resource = local.queue_arns },
      # IAM cannot narrow this one.
      { Action = ["sqs:ListQueues"], Resource = ["*"] },
      { Action = local.use_store, Resource = [local.table_arn] },
      { Action = ["s3:GetObject", "s3:PutObject"], Resource = [local.objects_arn] },
      # Without this, S3 reports a missing object as a denial.
      { Action = ["s3:ListBucket"], Resource = [local.bucket_arn] },
    ]
    operator = [
      { Action = concat(local.send, ["sqs:GetQueueUrl", "sqs:ListQueueTags", "sqs:PurgeQueue"]), Resource = local.queue_arns },
      { Action = concat(local.send, local.consume), Resource = local.failed_arns },
      {
        Action   = concat(local.use_store, ["dynamodb:DescribeTable", "dynamodb:DescribeTimeToLive"])
        Resource = [local.table_arn]
      },
      { Action = ["s3:GetObject", "s3:PutObject"], Resource = [local.objects_arn] },
      { Action = ["s3:GetLifecycleConfiguration", "s3:ListBucket"], Resource = [local.bucket_arn] },
      {
        Action   = ["lambda:GetFunctionConcurrency", "lambda:GetFunctionConfiguration", "lambda:GetFunctionRecursionConfig"]
        Resource = [format(local.arn, "lambda", "function:${local.name}")]
      },
      # IAM cannot narrow these.
      { Action = ["lambda:GetAccountSettings", "lambda:ListEventSourceMappings", "sqs:ListQueues"], Resource = ["*"] },
    ]
  }

  trust = {
    for service in ["lambda", "ecs-tasks"] : service => jsonencode({
      Version = "2012-10-17"
      Statement = [
        { Effect = "Allow", Action = "sts:AssumeRole", Principal = { Service = "${service}.amazonaws.com" } },
      ]
    })
  }
}

resource "aws_iam_policy" "role" {
  for_each = toset(["producer", "worker", "operator"])

  name_prefix = "${local.name}-${each.key}-"
  policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [for statement in local.statements[each.key] : merge(statement, { Effect = "Allow" })]
  })
}
