# From the buckets' events to the live queue.

locals {
  all_keys             = yamldecode(file("${path.module}/../event-keys.yaml"))
  completion_keys      = yamldecode(file("${path.module}/completion-keys.yaml"))
  event_keys           = merge(local.all_keys, local.completion_keys)
  uses_eventbridge     = var.events == "eventbridge"
  wakes_on_completions = local.uses_eventbridge && var.wake_on == "completions"
  rules                = local.wakes_on_completions ? ["CompletionRule", "RareChangeRule", "PaimonSchemaAndTagRule"] : ["HudiRule", "PaimonSnapshotRule", "PaimonSchemaAndTagRule"]
}

# A bus allows 30 rules with wildcards, so these serve every bucket, and the function drops what no
# subscription covers.
resource "aws_cloudwatch_event_rule" "tables" {
  for_each = { for rule, keys in local.event_keys : rule => keys if local.uses_eventbridge && contains(local.rules, rule) }

  name = "${var.name}-${each.key}"
  event_pattern = jsonencode({
    source      = ["aws.s3"]
    detail-type = each.key == "CompletionRule" ? ["Object Created"] : ["Object Created", "Object Deleted"]
    detail      = { object = { key = each.value } }
  })
}

resource "aws_cloudwatch_event_target" "tables" {
  for_each = aws_cloudwatch_event_rule.tables

  rule      = each.value.name
  target_id = "queue"
  arn       = aws_sqs_queue.live.arn
}

resource "aws_sqs_queue_policy" "live" {
  count = local.uses_eventbridge ? 1 : 0

  queue_url = aws_sqs_queue.live.url
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = concat([{
      Effect    = "Allow"
      Principal = { Service = "events.amazonaws.com" }
      Action    = "sqs:SendMessage"
      Resource  = aws_sqs_queue.live.arn
      Condition = { ArnEquals = { "aws:SourceArn" = [for rule in aws_cloudwatch_event_rule.tables : rule.arn] } }
      }], local.wakes_on_completions ? [{
      Effect    = "Allow"
      Principal = { Service = "s3.amazonaws.com" }
      Action    = "sqs:SendMessage"
      Resource  = aws_sqs_queue.live.arn
      Condition = { StringEquals = { "aws:SourceAccount" = local.account } }
    }] : [])
  })
}

# CloudFormation adds this one statement to the default bus's policy. The provider cannot:
# aws_cloudwatch_event_bus_policy replaces the whole policy, and aws_cloudwatch_event_permission has
# no condition on an event's source.
resource "aws_cloudformation_stack" "source_accounts" {
  count = length(var.source_accounts) > 0 ? 1 : 0

  name = "${var.name}-source-accounts"
  template_body = jsonencode({
    Resources = {
      Policy = {
        Type = "AWS::Events::EventBusPolicy"
        Properties = {
          StatementId = "${var.name}-source-accounts"
          Statement = {
            Effect    = "Allow"
            Principal = { AWS = var.source_accounts }
            Action    = "events:PutEvents"
            Resource  = "arn:${local.partition}:events:${local.region}:${local.account}:event-bus/default"
            Condition = { "ForAllValues:StringEquals" = { "events:source" = "aws.s3" } }
          }
        }
      }
    }
  })
}
