# docs/runbook.md has an entry for each alarm.

locals {
  watched = {
    lakemirror   = { namespace = "LakeMirror", dimensions = { StateTable = aws_dynamodb_table.state.name } }
    live_queue   = { namespace = "AWS/SQS", dimensions = { QueueName = aws_sqs_queue.live.name } }
    dead_letters = { namespace = "AWS/SQS", dimensions = { QueueName = aws_sqs_queue.dead_letters.name } }
    function     = { namespace = "AWS/Lambda", dimensions = { FunctionName = aws_lambda_function.mirror.function_name } }
  }

  has_events = local.uses_eventbridge || var.own_queue != null

  alarms = {
    LagAlarm = {
      meaning      = "A table has an old change that is not mirrored."
      watches      = local.watched.lakemirror
      metric       = "BehindSeconds"
      statistic    = "Maximum"
      period       = 300
      periods      = 1
      threshold    = var.lag_alarm_seconds
      missing_data = "ignore"
    }
    QueueAgeAlarm = {
      meaning      = "Events are waiting too long."
      watches      = local.watched.live_queue
      metric       = "ApproximateAgeOfOldestMessage"
      statistic    = "Maximum"
      period       = 300
      periods      = 1
      threshold    = var.lag_alarm_seconds
      missing_data = "notBreaching"
    }
    HeldTablesAlarm = {
      meaning      = "A source lost something without a cause, and its mirror is held."
      watches      = local.watched.lakemirror
      metric       = "TablesHeld"
      statistic    = "Maximum"
      period       = 300
      periods      = 1
      threshold    = 0
      missing_data = "ignore"
    }
    FailedTablesAlarm = {
      meaning      = "A table keeps failing."
      watches      = local.watched.lakemirror
      metric       = "TablesFailed"
      statistic    = "Maximum"
      period       = 300
      periods      = 2
      threshold    = 0
      missing_data = "ignore"
    }
    MarginAlarm = {
      meaning      = "A source will soon remove commits that its mirror lacks."
      watches      = local.watched.lakemirror
      metric       = "TablesAtRisk"
      statistic    = "Maximum"
      period       = 300
      periods      = 1
      threshold    = 0
      missing_data = "ignore"
    }
    DeadLettersAlarm = {
      meaning      = "Messages failed five times."
      watches      = local.watched.dead_letters
      metric       = "ApproximateNumberOfMessagesVisible"
      statistic    = "Maximum"
      period       = 300
      periods      = 1
      threshold    = 0
      missing_data = "notBreaching"
    }
    MissedChangesAlarm = {
      meaning      = "The sweep found changes that no event announced."
      watches      = local.watched.lakemirror
      metric       = "MissedChanges"
      statistic    = "Sum"
      period       = 3600
      periods      = 1
      threshold    = 0
      missing_data = "notBreaching"
    }
    MendedAlarm = {
      meaning      = "A scrub had to mend a replica."
      watches      = local.watched.lakemirror
      metric       = "ObjectsMended"
      statistic    = "Sum"
      period       = 3600
      periods      = 1
      threshold    = 0
      missing_data = "notBreaching"
    }
    SweepProblemsAlarm = {
      meaning      = "The sweep cannot search a folder."
      watches      = local.watched.lakemirror
      metric       = "SweepProblems"
      statistic    = "Sum"
      period       = 3600
      periods      = 1
      threshold    = 0
      missing_data = "notBreaching"
    }
    CatalogAlarm = {
      meaning      = "A standby catalog cannot be kept current."
      watches      = local.watched.lakemirror
      metric       = "CatalogProblems"
      statistic    = "Sum"
      period       = 600
      periods      = 2
      threshold    = 0
      missing_data = "notBreaching"
    }
    SweepAgeAlarm = {
      meaning      = "A subscription has gone too long without a sweep."
      watches      = local.watched.lakemirror
      metric       = "SweepAgeSeconds"
      statistic    = "Maximum"
      period       = 300
      periods      = 1
      threshold    = var.sweep_alarm_seconds
      missing_data = "ignore"
    }
    FunctionErrorsAlarm = {
      meaning      = "The function keeps crashing or timing out."
      watches      = local.watched.function
      metric       = "Errors"
      statistic    = "Sum"
      period       = 300
      periods      = 2
      threshold    = 0
      missing_data = "notBreaching"
    }
  }
}

resource "aws_cloudwatch_metric_alarm" "all" {
  # Without events, the sweep finds every change.
  for_each = { for name, alarm in local.alarms : name => alarm if local.has_events || name != "MissedChangesAlarm" }

  alarm_name          = "${var.name}-${each.key}"
  alarm_description   = "${each.value.meaning} See ${each.key} in docs/runbook.md."
  namespace           = each.value.watches.namespace
  dimensions          = each.value.watches.dimensions
  metric_name         = each.value.metric
  statistic           = each.value.statistic
  period              = each.value.period
  evaluation_periods  = each.value.periods
  comparison_operator = "GreaterThanThreshold"
  threshold           = each.value.threshold
  treat_missing_data  = each.value.missing_data
  alarm_actions       = compact([var.alarm_topic_arn])
  ok_actions          = compact([var.alarm_topic_arn])
}
