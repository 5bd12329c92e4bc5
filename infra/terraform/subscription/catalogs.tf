# What the subscription's role may do in Glue, if it names catalogs.

data "aws_caller_identity" "current" {}

locals {
  has_catalogs = var.source_catalog != "" && var.mirror_catalog != ""

  # A catalog's account is its fourth part, or else this one. The last slashes give an empty variable
  # enough parts.
  source_catalog_parts = split("/", "${var.source_catalog}/${data.aws_caller_identity.current.account_id}//")
  mirror_catalog_parts = split("/", "${var.mirror_catalog}/${data.aws_caller_identity.current.account_id}//")
  source_glue          = "arn:${data.aws_partition.current.partition}:glue:${local.source_catalog_parts[2]}:${local.source_catalog_parts[3]}"
  mirror_glue          = "arn:${data.aws_partition.current.partition}:glue:${local.mirror_catalog_parts[2]}:${local.mirror_catalog_parts[3]}"
  standby_databases    = "${var.database_prefix}*${var.database_suffix}"

  catalog_reads = ["glue:GetDatabase", "glue:GetDatabases", "glue:GetTable", "glue:GetTables", "glue:GetPartitions"]
  catalog_writes = [
    "glue:CreateDatabase",
    "glue:UpdateDatabase",
    "glue:CreateTable",
    "glue:UpdateTable",
    "glue:DeleteTable",
    "glue:BatchCreatePartition",
    "glue:BatchUpdatePartition",
    "glue:DeletePartition",
  ]

  catalog_statements = [
    {
      Sid      = "ReadSourceCatalog"
      Effect   = "Allow"
      Action   = local.catalog_reads
      Resource = ["${local.source_glue}:catalog", "${local.source_glue}:database/*", "${local.source_glue}:table/*"]
    },
    {
      Sid    = "WriteMirrorCatalog"
      Effect = "Allow"
      Action = concat(local.catalog_reads, local.catalog_writes)
      Resource = [
        "${local.mirror_glue}:catalog",
        "${local.mirror_glue}:database/${local.standby_databases}",
        "${local.mirror_glue}:table/${local.standby_databases}/*",
      ]
    },
    # The emulator takes a database's name for a table's. On AWS this grants nothing.
    {
      Sid      = "MirrorDatabasesOnEmulator"
      Effect   = "Allow"
      Action   = ["glue:GetDatabase", "glue:UpdateDatabase"]
      Resource = "arn:${data.aws_partition.current.partition}:glue:${local.mirror_catalog_parts[2]}:${data.aws_caller_identity.current.account_id}:table/${local.standby_databases}"
    },
  ]
}
