# Adds one bucket or prefix to a stack, as infra/subscription.yaml does. Destroying it keeps the mirror.
#
# The stack's subscribe function does the work, through two resources. One would not do: the provider
# records an update whose invocation failed as done, so a refused change would leave an empty plan.

locals {
  # One spelling, so that a trailing slash does not make a new subscription.
  source_prefix = trimsuffix(var.source_prefix, "/")
  mirror_prefix = trimsuffix(var.mirror_prefix, "/")

  identity = {
    Source = trimsuffix("s3://${var.source_bucket}/${local.source_prefix}", "/")
    Mirror = trimsuffix("s3://${var.mirror_bucket}/${local.mirror_prefix}", "/")
    Role   = aws_iam_role.mirror.arn
  }
}

# Runs again on any change of its input, and stays in the plan until it succeeds.
resource "aws_lambda_invocation" "subscribe" {
  function_name = var.stack.subscribe_function_name
  input = jsonencode({
    Subscribe = merge(local.identity, {
      Scope                = var.scope
      Include              = var.include
      Exclude              = var.exclude
      Adopt                = tostring(var.adopt)
      FollowRecreated      = tostring(var.follow_recreated)
      RetainDays           = tostring(var.retain_days)
      CleanBatchPartitions = tostring(var.clean_batch_partitions)
      DirectNotifications  = tostring(var.direct_notifications)
      SourceCatalog        = var.source_catalog
      MirrorCatalog        = var.mirror_catalog
      DatabasePrefix       = var.database_prefix
      DatabaseSuffix       = var.database_suffix
      NotificationRole     = join("", aws_iam_role.notifications[*].arn)
    })
  })

  lifecycle {
    replace_triggered_by = [aws_lambda_invocation.unsubscribe]
  }

  depends_on = [aws_iam_role_policy.mirror, aws_iam_role_policy.notifications]
}

# Acts only when it is destroyed, which a new source, mirror or role also brings about. Other changes
# leave it alone, and so keep the tables' checkpoints and pauses.
resource "aws_lambda_invocation" "unsubscribe" {
  function_name   = var.stack.subscribe_function_name
  lifecycle_scope = "CRUD"
  triggers        = local.identity
  input = jsonencode({
    UnsubscribeOnDelete = merge(local.identity, {
      DirectNotifications = tostring(var.direct_notifications)
      NotificationRole    = join("", aws_iam_role.notifications[*].arn)
    })
  })

  # The function keeps its rights for as long as it has the subscription.
  depends_on = [aws_iam_role_policy.mirror, aws_iam_role_policy.notifications]
}
