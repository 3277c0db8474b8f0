locals {
  on_lambda = var.lambda == null ? 0 : 1
}

resource "aws_cloudwatch_log_group" "function" {
  count = local.on_lambda

  name              = "/aws/lambda/${local.name}"
  retention_in_days = 30
}

resource "aws_iam_role" "function" {
  count = local.on_lambda

  assume_role_policy = local.trust["lambda"]
}

resource "aws_iam_role_policy_attachment" "function" {
  count = local.on_lambda

  role       = aws_iam_role.function[0].name
  policy_arn = aws_iam_policy.role["worker"].arn
}

resource "aws_iam_role_policy" "function_logs" {
  count = local.on_lambda

  name = "logs"
  role = aws_iam_role.function[0].name
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect   = "Allow"
      Action   = ["logs:CreateLogStream", "logs:PutLogEvents"]
      Resource = ["${aws_cloudwatch_log_group.function[0].arn}:*"]
    }]
  })
}

# A direct upload stops at 50 MB. No role of ours can write outside the bucket's sqsjobs/ folder.
resource "aws_s3_object" "package" {
  count = local.on_lambda

  bucket      = aws_s3_bucket.payloads.bucket
  key         = "lambda.zip"
  source      = var.lambda.package
  source_hash = filebase64sha256(var.lambda.package)
}

resource "aws_lambda_function" "jobs" {
  count = local.on_lambda

  function_name    = local.name
  s3_bucket        = aws_s3_object.package[0].bucket
  s3_key           = aws_s3_object.package[0].key
  source_code_hash = aws_s3_object.package[0].source_hash
  handler          = "sqsjobs.aws_lambda.handler"
  runtime          = var.lambda.runtime
  architectures    = [var.lambda.architecture]
  memory_size      = var.lambda.memory_size
  timeout          = var.lambda.timeout
  role             = aws_iam_role.function[0].arn

  environment {
    # Safe only with ReportBatchItemFailures on every mapping.
    variables = merge(local.environment, { SQSJOBS_PARTIAL_BATCH = "true" })
  }

  depends_on = [aws_iam_role_policy_attachment.function, aws_iam_role_policy.function_logs]
}

# To Lambda, every retry, chain step and long delay looks like a loop.
resource "aws_lambda_function_recursion_config" "jobs" {
  count = local.on_lambda

  function_name  = aws_lambda_function.jobs[0].function_name
  recursive_loop = "Allow"
}

resource "aws_lambda_event_source_mapping" "jobs" {
  for_each = var.lambda == null ? {} : local.queues

  event_source_arn        = format(local.arn, "sqs", aws_sqs_queue.jobs[each.key].name)
  function_name           = aws_lambda_function.jobs[0].arn
  function_response_types = ["ReportBatchItemFailures"]

  # On FIFO, a job that waits would use up the receives of those behind it in its batch.
  batch_size = each.value.fifo ? 1 : 10

  # Bounded here and not by reserved concurrency: a throttled message uses up its receives.
  scaling_config {
    maximum_concurrency = var.lambda.max_concurrency
  }
}

resource "aws_cloudwatch_event_rule" "tick" {
  count = local.on_lambda

  name                = "${local.name}-tick"
  schedule_expression = "cron(* * * * ? *)"
}

resource "aws_cloudwatch_event_target" "tick" {
  count = local.on_lambda

  rule  = aws_cloudwatch_event_rule.tick[0].name
  arn   = aws_lambda_function.jobs[0].arn
  input = jsonencode({ sqsjobs = "tick", queues = var.queues })
}

resource "aws_lambda_permission" "tick" {
  count = local.on_lambda

  action        = "lambda:InvokeFunction"
  function_name = aws_lambda_function.jobs[0].function_name
  principal     = "events.amazonaws.com"
  source_arn    = aws_cloudwatch_event_rule.tick[0].arn
}
