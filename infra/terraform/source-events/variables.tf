variable "name" {
  description = "Starts the names of the rules and the role."
  type        = string
  default     = "lakemirror-events"

  validation {
    condition     = can(regex("^[A-Za-z][A-Za-z0-9-]{0,26}$", var.name))
    error_message = "Give a letter and at most 26 more letters, digits or hyphens."
  }
}

variable "lakemirror_account" {
  description = "The account of the lakemirror stack."
  type        = string

  validation {
    condition     = can(regex("^[0-9]{12}$", var.lakemirror_account))
    error_message = "Give an account id of twelve digits, in quotes."
  }
}

variable "lakemirror_region" {
  description = "The region of the lakemirror stack."
  type        = string

  validation {
    condition     = can(regex("^[a-z0-9-]+$", var.lakemirror_region))
    error_message = "Give a region such as eu-west-1."
  }
}

variable "source_buckets" {
  description = "The buckets whose events may leave. Their names must fit in about 1,400 characters."
  type        = list(string)

  validation {
    condition     = length(var.source_buckets) > 0
    error_message = "Give at least one bucket."
  }
}
