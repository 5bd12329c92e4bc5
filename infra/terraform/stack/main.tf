# What template.yaml makes, less its first subscription. This file has the table and the queues.

locals {
  # Read from the table's ARN, not from data sources. A caller's depends_on would make those unknown
  # in a plan, which would then replace every subscription's role.
  partition = split(":", aws_dynamodb_table.state.arn)[1]
  region    = split(":", aws_dynamodb_table.state.arn)[3]
  account   = split(":", aws_dynamodb_table.state.arn)[4]

  # A lease outlasts its invocation by 30 s. A message must stay hidden for longer, or its second
  # delivery would meet the lease of its own crashed pass and be dropped.
  visibility_seconds = var.timeout_seconds + 60
  redrive_policy     = jsonencode({ deadLetterTargetArn = aws_sqs_queue.dead_letters.arn, maxReceiveCount = 5 })
}

resource "aws_dynamodb_table" "state" {
  name         = "${var.name}-state"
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

  point_in_time_recovery {
    enabled = true
  }

  server_side_encryption {
    enabled = true
  }
}

resource "aws_sqs_queue" "live" {
  name                       = "${var.name}-live"
  sqs_managed_sse_enabled    = true
  visibility_timeout_seconds = local.visibility_seconds
  redrive_policy             = local.redrive_policy
}

# First copies and sweeps wait here, so that they never delay a live commit.
resource "aws_sqs_queue" "backfill" {
  name                       = "${var.name}-backfill"
  sqs_managed_sse_enabled    = true
  message_retention_seconds  = 1123200
  visibility_timeout_seconds = local.visibility_seconds
  redrive_policy             = local.redrive_policy
}

resource "aws_sqs_queue" "dead_letters" {
  name                      = "${var.name}-dead-letters"
  sqs_managed_sse_enabled   = true
  message_retention_seconds = 1209600
}
