# The dashboard of infra/dashboard.yaml.

locals {
  # A chart with a line for each subscription takes one of these, with a metric and a statistic.
  by_subscription = "SEARCH('{LakeMirror,StateTable,Subscription} StateTable=\"${var.stack.state_table}\" MetricName=\"%s\"', '%s', 300)"

  charts = [
    {
      title   = "Seconds from source to mirror, by subscription"
      metrics = [[{ expression = format(local.by_subscription, "LagSeconds", "Maximum") }]]
    },
    {
      title   = "Age of the oldest unmirrored change, by subscription"
      metrics = [[{ expression = format(local.by_subscription, "BehindSeconds", "Maximum") }]]
    },
    {
      title   = "Changes that only the sweep found, by subscription"
      metrics = [[{ expression = format(local.by_subscription, "MissedChanges", "Sum") }]]
    },
    {
      title   = "Held tables, by subscription"
      metrics = [[{ expression = format(local.by_subscription, "TablesHeld", "Maximum") }]]
    },
    {
      title   = "Failed tables, by subscription"
      metrics = [[{ expression = format(local.by_subscription, "TablesFailed", "Maximum") }]]
    },
    {
      title = "Tables"
      stat  = "Maximum"
      metrics = [
        ["LakeMirror", "Tables", "StateTable", var.stack.state_table],
        ["LakeMirror", "TablesAtRisk", "StateTable", var.stack.state_table],
        ["LakeMirror", "TablesBackfilling", "StateTable", var.stack.state_table],
      ]
    },
    {
      title   = "Objects copied, by subscription"
      metrics = [[{ expression = format(local.by_subscription, "ObjectsCopied", "Sum") }]]
    },
    {
      title   = "Bytes copied, by subscription"
      metrics = [[{ expression = format(local.by_subscription, "BytesCopied", "Sum") }]]
    },
    {
      title   = "Objects that scrubs mended, by subscription"
      metrics = [[{ expression = format(local.by_subscription, "ObjectsMended", "Sum") }]]
    },
    {
      title   = "Seconds since the last sweep, by subscription"
      metrics = [[{ expression = format(local.by_subscription, "SweepAgeSeconds", "Maximum") }]]
    },
    {
      title = "Waiting messages"
      stat  = "Maximum"
      metrics = [
        ["AWS/SQS", "ApproximateNumberOfMessagesVisible", "QueueName", var.stack.queue_name, { label = "live" }],
        ["AWS/SQS", "ApproximateNumberOfMessagesVisible", "QueueName", var.stack.backfill_queue_name, { label = "backfill" }],
        ["AWS/SQS", "ApproximateNumberOfMessagesVisible", "QueueName", var.stack.dead_letter_queue_name, { label = "dead letters" }],
      ]
    },
    {
      title = "Age of the oldest message"
      stat  = "Maximum"
      metrics = [
        ["AWS/SQS", "ApproximateAgeOfOldestMessage", "QueueName", var.stack.queue_name, { label = "live" }],
        ["AWS/SQS", "ApproximateAgeOfOldestMessage", "QueueName", var.stack.backfill_queue_name, { label = "backfill" }],
      ]
    },
    {
      title = "Function"
      stat  = "Sum"
      metrics = [
        ["AWS/Lambda", "Invocations", "FunctionName", var.stack.function_name],
        ["AWS/Lambda", "Errors", "FunctionName", var.stack.function_name],
        ["AWS/Lambda", "Throttles", "FunctionName", var.stack.function_name],
      ]
    },
  ]

  chart_widgets = [
    for chart in local.charts :
    { type = "metric", width = 8, height = 6, properties = merge(chart, { region = var.stack.region }) }
  ]

  log_widget = {
    type   = "log"
    width  = 24
    height = 6
    properties = {
      region = var.stack.region
      title  = "Latest warnings and errors"
      query  = "SOURCE '${var.stack.log_group}' | filter level in ['WARN', 'ERROR'] | sort @timestamp desc | limit 50 | display @timestamp, @message"
    }
  }
}

resource "aws_cloudwatch_dashboard" "stack" {
  dashboard_name = "${var.stack.name}-${var.stack.region}"
  dashboard_body = jsonencode({ widgets = concat(local.chart_widgets, [local.log_widget]) })
}
