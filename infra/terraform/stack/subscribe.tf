# The function that ../subscription invokes to check, store and remove a subscription.

resource "aws_lambda_function" "subscribe" {
  function_name = "${var.name}-subscribe"
  role          = aws_iam_role.subscribe.arn
  runtime       = "provided.al2023"
  handler       = "bootstrap"
  architectures = [var.architecture]
  memory_size   = 256
  timeout       = 540

  filename          = var.subscribe_code.filename
  source_code_hash  = var.subscribe_code.filename == null ? null : filebase64sha256(var.subscribe_code.filename)
  s3_bucket         = var.subscribe_code.s3_bucket
  s3_key            = var.subscribe_code.s3_key
  s3_object_version = var.subscribe_code.s3_object_version

  logging_config {
    log_format = "Text"
    log_group  = aws_cloudwatch_log_group.subscribe.name
  }

  environment {
    variables = merge(local.environment, {
      LAKEMIRROR_DIRECT_QUEUE_ARN = local.wakes_on_completions ? aws_sqs_queue.live.arn : ""
    })
  }

  depends_on = [aws_iam_role_policy.subscribe]
}

resource "aws_cloudwatch_log_group" "subscribe" {
  name              = "/aws/lambda/${var.name}-subscribe"
  retention_in_days = var.log_retention_days
}
