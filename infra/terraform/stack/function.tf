# The function that mirrors, and what invokes it.

locals {
  own_queues = var.own_queue == null ? [] : [var.own_queue]

  environment = {
    LAKEMIRROR_STATE_TABLE        = aws_dynamodb_table.state.name
    LAKEMIRROR_BACKFILL_QUEUE_URL = aws_sqs_queue.backfill.url
  }

  schedules = {
    Sweep = { expression = var.sweep_schedule, work = "sweep" }
    # Counts held, failed and lagging tables for the alarms. It reads only the state table.
    Census = { expression = "rate(5 minutes)", work = "census" }
  }
}

resource "aws_lambda_function" "mirror" {
  function_name = "${var.name}-mirror"
  role          = aws_iam_role.function.arn
  runtime       = "provided.al2023"
  handler       = "bootstrap"
  architectures = [var.architecture]
  memory_size   = 512
  timeout       = var.timeout_seconds

  filename          = var.function_code.filename
  source_code_hash  = var.function_code.filename == null ? null : filebase64sha256(var.function_code.filename)
  s3_bucket         = var.function_code.s3_bucket
  s3_key            = var.function_code.s3_key
  s3_object_version = var.function_code.s3_object_version

  # Large metadata files are spooled to /tmp.
  ephemeral_storage {
    size = 4096
  }

  logging_config {
    log_format = "Text"
    log_group  = aws_cloudwatch_log_group.function.name
  }

  environment {
    variables = merge(local.environment, {
      LAKEMIRROR_QUEUE_URL           = aws_sqs_queue.live.url
      LAKEMIRROR_EVENT_GRACE_SECONDS = tostring(var.event_grace_seconds)
      LAKEMIRROR_SCRUB_HOURS         = tostring(var.scrub_every_hours)
      LAKEMIRROR_WAKE_ON             = var.wake_on
    })
  }

  depends_on = [aws_iam_role_policy.function]
}

# A long copy continues by sending itself messages, more than Lambda's 16 times.
resource "aws_lambda_function_recursion_config" "mirror" {
  function_name  = aws_lambda_function.mirror.function_name
  recursive_loop = "Allow"

  # The setting ends with its function, and a new function has the same name.
  lifecycle {
    replace_triggered_by = [aws_lambda_function.mirror.id]
  }
}

resource "aws_cloudwatch_log_group" "function" {
  name              = "/aws/lambda/${var.name}-mirror"
  retention_in_days = var.log_retention_days
}

resource "aws_lambda_event_source_mapping" "live" {
  function_name           = aws_lambda_function.mirror.function_name
  event_source_arn        = aws_sqs_queue.live.arn
  batch_size              = 10
  function_response_types = ["ReportBatchItemFailures"]

  scaling_config {
    maximum_concurrency = var.live_concurrency
  }
}

resource "aws_lambda_event_source_mapping" "backfill" {
  function_name           = aws_lambda_function.mirror.function_name
  event_source_arn        = aws_sqs_queue.backfill.arn
  batch_size              = 4
  function_response_types = ["ReportBatchItemFailures"]

  scaling_config {
    maximum_concurrency = var.backfill_concurrency
  }
}

resource "aws_lambda_event_source_mapping" "own_queue" {
  count = length(local.own_queues)

  function_name           = aws_lambda_function.mirror.function_name
  event_source_arn        = var.own_queue.arn
  batch_size              = 10
  function_response_types = ["ReportBatchItemFailures"]

  scaling_config {
    maximum_concurrency = var.live_concurrency
  }
}

resource "aws_cloudwatch_event_rule" "schedules" {
  for_each = local.schedules

  name                = "${var.name}-${each.key}"
  schedule_expression = each.value.expression
}

resource "aws_cloudwatch_event_target" "schedules" {
  for_each = local.schedules

  rule      = aws_cloudwatch_event_rule.schedules[each.key].name
  target_id = "Function${each.key}LambdaTarget"
  arn       = aws_lambda_function.mirror.arn
  input     = jsonencode({ lakemirror = each.value.work })
}

resource "aws_lambda_permission" "schedules" {
  for_each = local.schedules

  function_name = aws_lambda_function.mirror.function_name
  action        = "lambda:InvokeFunction"
  principal     = "events.amazonaws.com"
  source_arn    = aws_cloudwatch_event_rule.schedules[each.key].arn

  lifecycle {
    replace_triggered_by = [aws_lambda_function.mirror.id]
  }
}
