variable "url" {
  description = "The coordinators, separated by commas. A plan asks the first."
  type        = string
  nullable    = false

  validation {
    condition     = alltrue([for url in split(",", var.url) : can(regex("^\\s*https?://[^@?#\\s]+\\s*$", url))])
    error_message = "Each URL must begin with http:// or https://, and hold no credentials or query: it is kept in the state."
  }
}

variable "plan_username" {
  description = "The user as whom a plan reads the stream, with the password in TF_HTTP_PASSWORD. It needs READ. With null, a plan sees no drift."
  type        = string
}

variable "ca_file" {
  description = "PEM certificates to trust for the coordinators, in place of the system's."
  type        = string
  default     = null
}

variable "rscctl" {
  description = "The rscctl program."
  type        = string
  default     = "rscctl"
  nullable    = false
}

variable "name" {
  description = "The stream's name."
  type        = string
  nullable    = false

  validation {
    condition     = can(regex("^[A-Za-z0-9._:-]{1,200}$", var.name)) && !contains([".", ".."], var.name)
    error_message = "A stream's name is up to 200 letters, digits, `.`, `_`, `:` and `-`."
  }
}

variable "shards" {
  description = "Its shard count. A change reshards it, and waits for that. An autoscaled stream only starts with it."
  type        = number
  nullable    = false
}

variable "groups" {
  description = "Its groups by name. `start_from` is `earliest` or `latest`, and counts only when the group is created. `order`, `shard` or `key`, and `member_lease_seconds` are left alone when null."
  type = map(object({
    start_from           = optional(string, "earliest")
    order                = optional(string)
    member_lease_seconds = optional(number)
  }))
  default  = {}
  nullable = false
}

variable "key_layout" {
  description = "`plain` or `balanced`. It cannot change later. Version 1 consumers need `plain`."
  type        = string
  default     = null
}

variable "keep" {
  description = "Read records that each shard keeps. This and the next eight are left alone when null."
  type        = number
  default     = null
}

variable "retention_seconds" {
  description = "How long read records are kept."
  type        = number
  default     = null
}

variable "max_len" {
  description = "Unread records at which a shard is full."
  type        = number
  default     = null
}

variable "overflow" {
  description = "What a full shard does: `push-back` or `drop-oldest`."
  type        = string
  default     = null
}

variable "min_replicas" {
  description = "Redis replicas that must have a record before its send succeeds: \"auto\" or a number."
  type        = string
  default     = null
}

variable "format" {
  description = "`plain` or `packed`. Packing a stream stops SDKs of release 0.1.0 on it for good, and hides its records from other Redis clients."
  type        = string
  default     = null
}

variable "autoscale" {
  description = "\"off\", or a range such as \"2..16\" in which the shard count follows the write rate."
  type        = string
  default     = null

  validation {
    condition     = var.autoscale == null || can(regex("^((?i)off|[1-9][0-9]*[.][.][1-9][0-9]*)$", var.autoscale))
    error_message = "It must be \"off\", or MIN..MAX such as \"2..16\"."
  }
}

variable "target_rate" {
  description = "Records a second that the autoscaler allows one shard."
  type        = number
  default     = null
}

variable "autoscale_dry_run" {
  description = "Whether the autoscaler only advises."
  type        = bool
  default     = null
}

variable "delete_undeclared_groups" {
  description = "Delete the stream's groups that `groups` leaves out, with their positions."
  type        = bool
  default     = false
  nullable    = false
}

variable "delete_on_destroy" {
  description = "Delete the stream and its records when the module is destroyed or `name` changes."
  type        = bool
  default     = false
  nullable    = false
}
