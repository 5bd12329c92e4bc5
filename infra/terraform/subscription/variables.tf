variable "stack" {
  description = "The outputs of ../stack, in this account and region: give the whole module."
  type = object({
    uses_eventbridge        = bool
    role_path               = string
    function_role_arn       = string
    subscribe_role_arn      = string
    subscribe_function_name = string
  })
}

variable "source_bucket" {
  description = "An existing bucket that holds tables. It is never written."
  type        = string

  validation {
    condition     = can(regex("^[A-Za-z0-9._-]{3,255}$", var.source_bucket))
    error_message = "Give a bucket's name, without s3://."
  }
}

variable "source_prefix" {
  description = "A table or a folder above tables. Empty for the whole bucket."
  type        = string
  default     = ""
  nullable    = false

  validation {
    condition     = can(regex("^([^/*?$]+/)*[^/*?$]*$", var.source_prefix))
    error_message = "Give a folder such as lake/sales, without a leading slash, *, ? or $."
  }
}

variable "mirror_bucket" {
  description = "An existing bucket for the mirror."
  type        = string

  validation {
    condition     = can(regex("^[A-Za-z0-9._-]{3,255}$", var.mirror_bucket))
    error_message = "Give a bucket's name, without s3://."
  }
}

variable "mirror_prefix" {
  description = "The folder that stands for source_prefix in the mirror."
  type        = string
  default     = ""
  nullable    = false

  validation {
    condition     = can(regex("^([^/*?$]+/)*[^/*?$]*$", var.mirror_prefix))
    error_message = "Give a folder such as lake/sales, without a leading slash, *, ? or $."
  }
}

variable "scope" {
  description = "timeline copies metadata only; table keeps a replica that engines can read."
  type        = string
  default     = "timeline"

  validation {
    condition     = contains(["timeline", "table"], var.scope)
    error_message = "Give timeline or table."
  }
}

variable "include" {
  description = "Globs on a table's path under source_prefix. Empty for every table."
  type        = list(string)
  default     = []
}

variable "exclude" {
  description = "Globs of tables to leave out."
  type        = list(string)
  default     = []
}

variable "adopt" {
  description = "Take over destinations that already hold files."
  type        = bool
  default     = false
}

variable "follow_recreated" {
  description = "In scope table, replace a replica whose source was re-created, instead of holding it."
  type        = bool
  default     = false
}

variable "retain_days" {
  description = "In scope table, keep the data that leaves a replica this many days, for lakemirror restore. 0 keeps none."
  type        = number
  default     = 0

  validation {
    condition     = var.retain_days >= 0 && var.retain_days <= 3650 && var.retain_days % 1 == 0
    error_message = "Give a whole number from 0 to 3650."
  }
}

variable "clean_batch_partitions" {
  description = "The most partitions in one batch of a clean."
  type        = number
  default     = 1000

  validation {
    condition     = var.clean_batch_partitions >= 1 && var.clean_batch_partitions % 1 == 0
    error_message = "Give a whole number, 1 or more."
  }
}

variable "enable_eventbridge" {
  description = "Turn on the source bucket's EventBridge notifications, if the stack has event rules. Say false for another account's bucket, or one whose notifications you manage."
  type        = bool
  default     = true
}

variable "direct_notifications" {
  description = "Have the source bucket notify the queue itself, which is free, in place of EventBridge. The stack needs wake_on = completions."
  type        = bool
  default     = false
}

variable "source_kms_key_arns" {
  description = "The KMS keys of the source's objects."
  type        = list(string)
  default     = []

  validation {
    condition     = alltrue([for key in var.source_kms_key_arns : can(regex("^arn:[^:]+:kms:[^:]+:[0-9]{12}:key/[^,*]+$", key))])
    error_message = "Give key ARNs, not aliases."
  }
}

variable "mirror_kms_key_arns" {
  description = "The mirror bucket's default KMS key, and any earlier ones."
  type        = list(string)
  default     = []

  validation {
    condition     = alltrue([for key in var.mirror_kms_key_arns : can(regex("^arn:[^:]+:kms:[^:]+:[0-9]{12}:key/[^,*]+$", key))])
    error_message = "Give key ARNs, not aliases."
  }
}

variable "operator_arn" {
  description = "An IAM role or user that may assume this subscription's role, to run lakemirror doctor."
  type        = string
  default     = ""
  nullable    = false
}

variable "source_catalog" {
  description = "The Glue catalog that names the source's tables, as glue://REGION. It is never written."
  type        = string
  default     = ""
  nullable    = false

  validation {
    condition     = can(regex("^(glue://[a-z0-9-]+(/[0-9]{12})?)?$", var.source_catalog))
    error_message = "Give glue://REGION or glue://REGION/ACCOUNT."
  }
}

variable "mirror_catalog" {
  description = "The Glue catalog in which the replicas are kept registered, as glue://REGION."
  type        = string
  default     = ""
  nullable    = false

  validation {
    condition     = can(regex("^(glue://[a-z0-9-]+(/[0-9]{12})?)?$", var.mirror_catalog))
    error_message = "Give glue://REGION or glue://REGION/ACCOUNT."
  }
}

variable "database_prefix" {
  description = "Put before each database's name in mirror_catalog."
  type        = string
  default     = ""
  nullable    = false

  validation {
    condition     = can(regex("^[a-z0-9_]*$", var.database_prefix))
    error_message = "Give lower-case letters, digits and underscores."
  }
}

variable "database_suffix" {
  description = "Put after each database's name in mirror_catalog."
  type        = string
  default     = ""
  nullable    = false

  validation {
    condition     = can(regex("^[a-z0-9_]*$", var.database_suffix))
    error_message = "Give lower-case letters, digits and underscores."
  }
}
