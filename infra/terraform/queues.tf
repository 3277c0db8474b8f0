locals {
  queues = {
    for queue in var.queues : queue => {
      fifo   = endswith(queue, ".fifo")
      name   = "${var.prefix}${queue}"
      failed = "${var.prefix}${trimsuffix(queue, ".fifo")}-failed${endswith(queue, ".fifo") ? ".fifo" : ""}"
    }
  }
}

resource "aws_sqs_queue" "jobs" {
  for_each = local.queues

  name                      = each.value.name
  fifo_queue                = each.value.fifo
  max_message_size          = 1048576
  message_retention_seconds = 604800
  sqs_managed_sse_enabled   = true

  # By this tag, the commands and the sweep find a queue that no job class names.
  tags = { "sqsjobs:${var.prefix}:default" = "-" }

  # High-throughput mode, without which a FIFO queue allows 300 calls a second.
  deduplication_scope   = each.value.fifo ? "messageGroup" : null
  fifo_throughput_limit = each.value.fifo ? "perMessageGroupId" : null

  # Time for Lambda to retry a throttled batch. Workers set their own leases.
  visibility_timeout_seconds = 6 * try(var.lambda.timeout, 120)

  redrive_policy = jsonencode({
    deadLetterTargetArn = format(local.arn, "sqs", aws_sqs_queue.failed[each.key].name)
    maxReceiveCount     = each.value.fifo ? 1000 : 10 # on FIFO every wait costs a receive
  })

  lifecycle {
    prevent_destroy = true # or a new prefix would delete the jobs
  }
}

resource "aws_sqs_queue" "failed" {
  for_each = local.queues

  name                      = each.value.failed
  fifo_queue                = each.value.fifo
  max_message_size          = 1048576
  message_retention_seconds = 1209600
  sqs_managed_sse_enabled   = true

  # High-throughput mode, without which a FIFO queue allows 300 calls a second.
  deduplication_scope   = each.value.fifo ? "messageGroup" : null
  fifo_throughput_limit = each.value.fifo ? "perMessageGroupId" : null

  lifecycle {
    prevent_destroy = true
  }
}

resource "aws_cloudwatch_metric_alarm" "failed" {
  for_each = local.queues

  alarm_name          = "${each.value.name} has failed jobs"
  namespace           = "AWS/SQS"
  metric_name         = "ApproximateNumberOfMessagesVisible"
  dimensions          = { QueueName = each.value.failed }
  statistic           = "Maximum"
  period              = 300
  evaluation_periods  = 1
  comparison_operator = "GreaterThanThreshold"
  threshold           = 0
  treat_missing_data  = "ignore" # an idle queue stops reporting, with or without failed jobs in it
  alarm_actions       = var.alarm_actions
}

# The oldest message may be a long job that is running. So its age counts only if other jobs have
# been waiting for 15 minutes without a break.
resource "aws_cloudwatch_metric_alarm" "age" {
  for_each = local.queues

  alarm_name          = "${each.value.name} is behind"
  evaluation_periods  = 3
  comparison_operator = "GreaterThanThreshold"
  threshold           = var.max_age
  treat_missing_data  = "ignore"
  alarm_actions       = var.alarm_actions

  metric_query {
    id          = "behind"
    expression  = "IF(waiting > 0, age, 0)"
    return_data = true
  }

  metric_query {
    id          = "age"
    return_data = false

    metric {
      namespace   = "AWS/SQS"
      metric_name = "ApproximateAgeOfOldestMessage"
      dimensions  = { QueueName = each.value.name }
      stat        = "Maximum"
      period      = 300
    }
  }

  metric_query {
    id          = "waiting"
    return_data = false

    metric {
      namespace   = "AWS/SQS"
      metric_name = "ApproximateNumberOfMessagesVisible"
      dimensions  = { QueueName = each.value.name }
      stat        = "Minimum"
      period      = 300
    }
  }
}
