variable "prefix" {
  description = "SQSJOBS_PREFIX, such as shop-prod-. Two installations in one region need different ones."
  type        = string
  default     = ""

  validation {
    condition     = can(regex("^[A-Za-z0-9_-]{0,32}$", var.prefix))
    error_message = "The prefix may hold up to 32 letters, digits, - and _."
  }
}

variable "queues" {
  description = "The queues, without the prefix. Fargate workers prefer earlier ones."
  type        = list(string)
  default     = ["default", "default.fifo"]

  validation {
    condition = length(var.queues) > 0 && alltrue([
      for queue in var.queues : can(regex("^[A-Za-z0-9_-]{1,36}(\\.fifo)?$", queue))
    ])
    error_message = "Name at least one queue, with up to 36 letters, digits, - and _, and then .fifo for a FIFO queue."
  }
}

variable "app" {
  description = "SQSJOBS_APP, the modules that define your jobs."
  type        = string
  default     = ""

  validation {
    condition     = var.app != "" || (var.lambda == null && var.fargate == null)
    error_message = "Set app to the modules that define your jobs."
  }
}

variable "environment" {
  description = "More environment variables for the function and the containers."
  type        = map(string)
  default     = {}
}

variable "lambda" {
  description = "Run jobs on Lambda, from the zip file that package.py built."
  type = object({
    package         = string
    runtime         = string
    architecture    = optional(string, "x86_64")
    memory_size     = optional(number, 1024)
    timeout         = optional(number, 120) # at least 10 more than the longest job's
    max_concurrency = optional(number, 4)   # for each queue; a new account may allow 10 in all
  })
  default = null
}

variable "fargate" {
  description = "Run jobs on Fargate, from an image built with the Dockerfile."
  type = object({
    image            = string
    subnets          = list(string)
    security_groups  = list(string)
    public_ip        = optional(bool, false)
    architecture     = optional(string, "X86_64")
    cpu              = optional(number, 1024)
    memory           = optional(number, 2048)
    processes        = optional(number, 2)
    concurrency      = optional(number, 1)
    min_tasks        = optional(number, 1)
    max_tasks        = optional(number, 10)
    backlog_per_task = optional(number, 100)
  })
  default = null

  validation {
    condition     = try(var.fargate.min_tasks, 1) >= 1
    error_message = "Keep min_tasks at 1 or more: a task must run the schedule and sweep the failed jobs."
  }
}

variable "max_age" {
  description = "The alarm goes off when jobs are waiting and the oldest message is older than this, in seconds."
  type        = number
  default     = 3600
}

variable "alarm_actions" {
  description = "The ARNs of the SNS topics that the alarms notify."
  type        = list(string)
  default     = []
}
