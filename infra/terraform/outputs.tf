output "settings" {
  description = "The environment variables for producers and operators."
  value       = local.settings
}

output "policy_arns" {
  description = "The producer, worker and operator policies, to attach to your roles."
  value       = { for role, policy in aws_iam_policy.role : role => policy.arn }
}

output "function_role" {
  description = "The function's role. Attach to it what your jobs need."
  value       = one(aws_iam_role.function[*].name)
}

output "task_role" {
  description = "The containers' role. Attach to it what your jobs need."
  value       = one(aws_iam_role.task[*].name)
}
