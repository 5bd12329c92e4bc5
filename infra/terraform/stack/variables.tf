variable "name" {
  description = "Starts the name of everything that this module makes. One stack of a name fits in an account and region."
  type        = string
  default     = "lakemirror"

  validation {
    condition     = can(regex("^[A-Za-z][A-Za-z0-9-]{0,26}$", var.name))
    error_message = "Give a letter and at most 26 more letters, digits or hyphens."
  }
}

variable "function_code" {
  description = "The zip of lakemirror-function: a local file, or an object in a bucket of this region."
  type = object({
    filename          = optional(string)
    s3_bucket         = optional(string)
    s3_key            = optional(string)
    s3_object_version = optional(string)
  })
}

variable "subscribe_code" {
  description = "The zip of lakemirror-subscribe, given as function_code is."
  type = object({
    filename          = optional(string)
    s3_bucket         = optional(string)
    s3_key            = optional(string)
    s3_object_version = optional(string)
  })
}

variable "architecture" {
  description = "What the zips were built for."
  type        = string
  default     = "x86_64"

  validation {
    condition     = contains(["x86_64", "arm64"], var.architecture)
    error_message = "Give x86_64 or arm64."
  }
}

variable "events" {
  description = "none makes no event rules, which leaves own_queue and the sweep."
  type        = string
  default     = "eventbridge"

  validation {
    condition     = contains(["eventbridge", "none"], var.events)
    error_message = "Give eventbridge or none."
  }
}

variable "wake_on" {
  description = "completions costs less than half. Pending files then reach the mirror with the next completed instant."
  type        = string
  default     = "everything"

  validation {
    condition     = contains(["everything", "completions"], var.wake_on)
    error_message = "Give everything or completions."
  }
}

# An object, so that a plan knows whether there is a queue before the queue has an ARN.
variable "own_queue" {
  description = "A queue of yours that receives S3 notifications, to be consumed as well, and its KMS key if it has one."
  type        = object({ arn = string, kms_key_arn = optional(string) })
  default     = null
}

variable "source_accounts" {
  description = "Other accounts that may forward events to this account's default bus."
  type        = list(string)
  default     = []

  validation {
    condition     = alltrue([for account in var.source_accounts : can(regex("^[0-9]{12}$", account))])
    error_message = "Give account ids of twelve digits, in quotes."
  }
}

variable "sweep_schedule" {
  description = "How often to look for new tables and lost events. Listing is the idle cost."
  type        = string
  default     = "rate(1 hour)"
}

variable "scrub_every_hours" {
  description = "How often to compare each replica's data files with the source's. 0 for never."
  type        = number
  default     = 24

  validation {
    condition     = var.scrub_every_hours >= 0 && var.scrub_every_hours % 1 == 0
    error_message = "Give a whole number, 0 or more."
  }
}

variable "live_concurrency" {
  description = "The most invocations at once for live commits, from 2 to 1000."
  type        = number
  default     = 64
}

variable "backfill_concurrency" {
  description = "The most invocations at once for first copies and sweeps, from 2 to 1000."
  type        = number
  default     = 8
}

variable "timeout_seconds" {
  description = "The length of an invocation. After a crash, a table waits this long plus a minute."
  type        = number
  default     = 120

  validation {
    condition     = contains([120, 300, 900], var.timeout_seconds)
    error_message = "Give 120, 300 or 900."
  }
}

variable "lag_alarm_seconds" {
  description = "The lag that raises an alarm."
  type        = number
  default     = 900

  validation {
    condition     = var.lag_alarm_seconds >= 1
    error_message = "Give 1 or more."
  }
}

variable "sweep_alarm_seconds" {
  description = "The time without a sweep that raises an alarm. Keep it above sweep_schedule's period."
  type        = number
  default     = 10800

  validation {
    condition     = var.sweep_alarm_seconds >= 1
    error_message = "Give 1 or more."
  }
}

variable "event_grace_seconds" {
  description = "A change that the sweep finds counts as missed once it is this old."
  type        = number
  default     = 300

  validation {
    condition     = var.event_grace_seconds >= 0 && var.event_grace_seconds % 1 == 0
    error_message = "Give a whole number, 0 or more."
  }
}

variable "alarm_topic_arn" {
  description = "An SNS topic that hears of alarms."
  type        = string
  default     = ""
  nullable    = false
}

variable "log_retention_days" {
  description = "One of the periods that CloudWatch Logs offers."
  type        = number
  default     = 30
}
