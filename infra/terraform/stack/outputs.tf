output "state" {
  description = "The value of the CLI's --state."
  value       = "dynamodb://${aws_dynamodb_table.state.name}"
}

output "queue_url" {
  description = "The live queue, and the value of the CLI's --queue-url."
  value       = aws_sqs_queue.live.url
}

output "backfill_queue_url" {
  description = "The queue of first copies and sweeps."
  value       = aws_sqs_queue.backfill.url
}

output "dead_letter_queue_url" {
  description = "The queue of messages that failed five times."
  value       = aws_sqs_queue.dead_letters.url
}

output "function_name" {
  description = "The function that mirrors."
  value       = aws_lambda_function.mirror.function_name
}

output "log_group" {
  description = "That function's log."
  value       = aws_cloudwatch_log_group.function.name
}

# For ../subscription and ../dashboard.

output "name" {
  description = "The stack's name."
  value       = var.name
}

output "region" {
  description = "The stack's region."
  value       = local.region
}

output "uses_eventbridge" {
  description = "Whether the stack has event rules."
  value       = local.uses_eventbridge
}

output "role_path" {
  description = "The functions may assume only roles below this path."
  value       = local.role_path
}

output "function_role_arn" {
  description = "The role of the function that mirrors."
  value       = aws_iam_role.function.arn
}

output "subscribe_role_arn" {
  description = "The role of the function that subscribes."
  value       = aws_iam_role.subscribe.arn
}

output "state_table" {
  description = "The state table's name."
  value       = aws_dynamodb_table.state.name
}

output "queue_name" {
  description = "The live queue's name."
  value       = aws_sqs_queue.live.name
}

output "backfill_queue_name" {
  description = "The backfill queue's name."
  value       = aws_sqs_queue.backfill.name
}

output "dead_letter_queue_name" {
  description = "The dead-letter queue's name."
  value       = aws_sqs_queue.dead_letters.name
}

output "subscribe_function_name" {
  description = "The function that subscribes."
  value       = aws_lambda_function.subscribe.function_name

  # A change between a subscription's first sweep and the event rules would wait for the next sweep,
  # and Lambda would cut a first copy short.
  depends_on = [
    aws_cloudwatch_event_target.tables,
    aws_sqs_queue_policy.live,
    aws_cloudformation_stack.source_accounts,
    aws_lambda_function_recursion_config.mirror,
  ]
}
