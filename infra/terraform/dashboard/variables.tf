variable "stack" {
  description = "The outputs of ../stack, in this account and region: give the whole module."
  type = object({
    name                   = string
    region                 = string
    state_table            = string
    queue_name             = string
    backfill_queue_name    = string
    dead_letter_queue_name = string
    function_name          = string
    log_group              = string
  })
}
