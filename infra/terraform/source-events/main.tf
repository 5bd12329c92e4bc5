# Forwards table events to a stack in another account or region, as infra/source-events.yaml does.

data "aws_partition" "current" {}

data "aws_caller_identity" "current" {}

locals {
  event_keys = yamldecode(file("${path.module}/../event-keys.yaml"))
  bus_arn    = "arn:${data.aws_partition.current.partition}:events:${var.lakemirror_region}:${var.lakemirror_account}:event-bus/default"
}

resource "aws_cloudwatch_event_rule" "tables" {
  for_each = local.event_keys

  name = "${var.name}-${each.key}"
  event_pattern = jsonencode({
    source      = ["aws.s3"]
    detail-type = ["Object Created", "Object Deleted"]
    detail      = { bucket = { name = var.source_buckets }, object = { key = each.value } }
  })
}

resource "aws_cloudwatch_event_target" "tables" {
  for_each = aws_cloudwatch_event_rule.tables

  rule      = each.value.name
  target_id = "lakemirror"
  arn       = local.bus_arn
  role_arn  = aws_iam_role.forward.arn

  depends_on = [aws_iam_role_policy.forward]
}

resource "aws_iam_role" "forward" {
  name_prefix = "${var.name}-"
  assume_role_policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect    = "Allow"
      Action    = "sts:AssumeRole"
      Principal = { Service = "events.amazonaws.com" }
      Condition = { StringEquals = { "aws:SourceAccount" = data.aws_caller_identity.current.account_id } }
    }]
  })
}

resource "aws_iam_role_policy" "forward" {
  role = aws_iam_role.forward.name
  name = "forward"
  policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "events:PutEvents", Resource = local.bus_arn }]
  })
}
