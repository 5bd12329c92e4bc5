# From the buckets' events to the live queue.

locals {
  event_keys       = yamldecode(file("${path.module}/../event-keys.yaml"))
  uses_eventbridge = var.events == "eventbridge"
}

# A bus allows 30 rules with wildcards, so these serve every bucket, and the function drops what no
# subscription covers.
resource "aws_cloudwatch_event_rule" "tables" {
  for_each = { for rule, keys in local.event_keys : rule => keys if local.uses_eventbridge }

  name = "${var.name}-${each.key}"
  event_pattern = jsonencode({
    source      = ["aws.s3"]
    detail-type = ["Object Created", "Object Deleted"]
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
    Statement = [{
      Effect    = "Allow"
      Principal = { Service = "events.amazonaws.com" }
      Action    = "sqs:SendMessage"
      Resource  = aws_sqs_queue.live.arn
      Condition = { ArnEquals = { "aws:SourceArn" = [for rule in aws_cloudwatch_event_rule.tables : rule.arn] } }
    }]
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
