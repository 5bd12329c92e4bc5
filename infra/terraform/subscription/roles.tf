# One role holds the grants of only about twenty buckets, so each subscription has its own.

data "aws_partition" "current" {}

locals {
  source_bucket_arn = "arn:${data.aws_partition.current.partition}:s3:::${var.source_bucket}"
  mirror_bucket_arn = "arn:${data.aws_partition.current.partition}:s3:::${var.mirror_bucket}"
  source_keys       = trimprefix("${local.source_prefix}/*", "/")
  mirror_keys       = trimprefix("${local.mirror_prefix}/*", "/")

  # IfExists: S3 also asks for ListBucket, with no prefix, before it answers 404 and not 403 for an
  # absent key.
  list_source = {
    Sid       = "ListSource"
    Effect    = "Allow"
    Action    = "s3:ListBucket"
    Resource  = local.source_bucket_arn
    Condition = { StringLikeIfExists = { "s3:prefix" = local.source_keys } }
  }
  read_source = {
    Sid      = "ReadSource"
    Effect   = "Allow"
    Action   = "s3:GetObject"
    Resource = "${local.source_bucket_arn}/${local.source_keys}"
  }

  bucket_statements = [
    local.list_source,
    local.read_source,
    # Outweighs a generous bucket policy.
    {
      Sid      = "NeverWriteSource"
      Effect   = "Deny"
      Action   = ["s3:PutObject", "s3:DeleteObject", "s3:DeleteObjectVersion", "s3:AbortMultipartUpload"]
      Resource = "${local.source_bucket_arn}/${local.source_keys}"
    },
    {
      Sid       = "ListMirror"
      Effect    = "Allow"
      Action    = "s3:ListBucket"
      Resource  = local.mirror_bucket_arn
      Condition = { StringLikeIfExists = { "s3:prefix" = local.mirror_keys } }
    },
    {
      Sid      = "WriteMirror"
      Effect   = "Allow"
      Action   = ["s3:GetObject", "s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload"]
      Resource = "${local.mirror_bucket_arn}/${local.mirror_keys}"
    },
  ]

  through_s3 = { StringLike = { "kms:ViaService" = "s3.*.${data.aws_partition.current.dns_suffix}" } }
  key_statements = [
    {
      Sid       = "DecryptSource"
      Effect    = "Allow"
      Action    = ["kms:Decrypt"]
      Resource  = var.source_kms_key_arns
      Condition = local.through_s3
    },
    {
      Sid       = "EncryptMirror"
      Effect    = "Allow"
      Action    = ["kms:Decrypt", "kms:GenerateDataKey"]
      Resource  = var.mirror_kms_key_arns
      Condition = local.through_s3
    },
  ]

  switches_events_on = var.direct_notifications || (var.enable_eventbridge && var.stack.uses_eventbridge)
}

resource "aws_iam_role" "mirror" {
  name_prefix = "lakemirror-"
  path        = "${var.stack.role_path}mirror/"
  assume_role_policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect    = "Allow"
      Action    = "sts:AssumeRole"
      Principal = { AWS = compact([var.stack.function_role_arn, var.operator_arn]) }
    }]
  })
}

resource "aws_iam_role_policy" "mirror" {
  role = aws_iam_role.mirror.name
  name = "mirror"
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = concat(
      local.bucket_statements,
      [for it in local.key_statements : it if length(it.Resource) > 0],
      [for it in local.catalog_statements : it if local.has_catalogs],
    )
  })
}

# With this role the subscribe function adds EventBridge to the bucket's notifications and keeps the
# others. aws_s3_bucket_notification would replace them.
resource "aws_iam_role" "notifications" {
  count = local.switches_events_on ? 1 : 0

  name_prefix = "lakemirror-"
  path        = "${var.stack.role_path}subscribe/"
  assume_role_policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "sts:AssumeRole", Principal = { AWS = var.stack.subscribe_role_arn } }]
  })
}

resource "aws_iam_role_policy" "notifications" {
  count = local.switches_events_on ? 1 : 0

  role = aws_iam_role.notifications[0].name
  name = "notifications"
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect   = "Allow"
      Action   = ["s3:GetBucketNotification", "s3:PutBucketNotification"]
      Resource = local.source_bucket_arn
    }]
  })
}
