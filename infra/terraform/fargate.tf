locals {
  on_fargate = var.fargate == null ? 0 : 1
}

resource "aws_ecs_cluster" "workers" {
  count = local.on_fargate

  name = local.name

  # It counts the tasks, for scaling.
  setting {
    name  = "containerInsights"
    value = "enabled"
  }
}

resource "aws_cloudwatch_log_group" "workers" {
  count = local.on_fargate

  name              = "/ecs/${local.name}"
  retention_in_days = 30
}

resource "aws_iam_role" "execution" {
  count = local.on_fargate

  assume_role_policy = local.trust["ecs-tasks"]
}

resource "aws_iam_role_policy_attachment" "execution" {
  count = local.on_fargate

  role       = aws_iam_role.execution[0].name
  policy_arn = "arn:${data.aws_partition.this.partition}:iam::aws:policy/service-role/AmazonECSTaskExecutionRolePolicy"
}

resource "aws_iam_role" "task" {
  count = local.on_fargate

  assume_role_policy = local.trust["ecs-tasks"]
}

resource "aws_iam_role_policy_attachment" "task" {
  count = local.on_fargate

  role       = aws_iam_role.task[0].name
  policy_arn = aws_iam_policy.role["worker"].arn
}

resource "aws_iam_role_policy" "protect_task" {
  count = local.on_fargate

  name = "protect-task"
  role = aws_iam_role.task[0].name
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect   = "Allow"
      Action   = ["ecs:UpdateTaskProtection"]
      Resource = [format(local.arn, "ecs", "task/${local.name}/*")]
    }]
  })
}

resource "aws_ecs_task_definition" "worker" {
  count = local.on_fargate

  family                   = local.name
  requires_compatibilities = ["FARGATE"]
  network_mode             = "awsvpc"
  cpu                      = var.fargate.cpu
  memory                   = var.fargate.memory
  execution_role_arn       = aws_iam_role.execution[0].arn
  task_role_arn            = aws_iam_role.task[0].arn

  runtime_platform {
    operating_system_family = "LINUX"
    cpu_architecture        = var.fargate.architecture
  }

  container_definitions = jsonencode([{
    name  = "worker"
    image = var.fargate.image
    command = [
      "work",
      "--queue=${join(",", var.queues)}",
      "--processes=${var.fargate.processes}",
      "--concurrency=${var.fargate.concurrency}",
      "--grace=110",
      "--health-port=8080",
      "--protect-task",
      "--schedule",
    ]
    stopTimeout = 120 # Fargate's most. The worker needs a few seconds beyond --grace.
    environment = [
      for name, value in merge(local.environment, { AWS_DEFAULT_REGION = local.region }) :
      { name = name, value = value }
    ]
    healthCheck = {
      command     = ["CMD", "python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/live')"]
      interval    = 30
      timeout     = 20
      retries     = 3
      startPeriod = 60
    }
    logConfiguration = {
      logDriver = "awslogs"
      options = {
        awslogs-group         = aws_cloudwatch_log_group.workers[0].name
        awslogs-region        = local.region
        awslogs-stream-prefix = "sqsjobs"
      }
    }
  }])
}

resource "aws_ecs_service" "worker" {
  count = local.on_fargate

  name            = "worker"
  cluster         = aws_ecs_cluster.workers[0].arn
  task_definition = aws_ecs_task_definition.worker[0].arn
  launch_type     = "FARGATE"
  desired_count   = var.fargate.min_tasks

  deployment_circuit_breaker {
    enable   = true
    rollback = true
  }

  network_configuration {
    subnets          = var.fargate.subnets
    security_groups  = var.fargate.security_groups
    assign_public_ip = var.fargate.public_ip
  }

  lifecycle {
    ignore_changes = [desired_count] # scaling owns it
  }

  depends_on = [
    aws_sqs_queue.jobs,
    aws_iam_role_policy.protect_task,
    aws_iam_role_policy_attachment.execution,
    aws_iam_role_policy_attachment.task,
  ]
}

resource "aws_appautoscaling_target" "workers" {
  count = local.on_fargate

  service_namespace  = "ecs"
  scalable_dimension = "ecs:service:DesiredCount"
  resource_id        = "service/${local.name}/${aws_ecs_service.worker[0].name}"
  min_capacity       = var.fargate.min_tasks
  max_capacity       = var.fargate.max_tasks
}

# The service grows if any queue asks for that, and shrinks only if all do.
resource "aws_appautoscaling_policy" "backlog" {
  for_each = var.fargate == null ? {} : local.queues

  name               = "backlog-of-${each.key}"
  policy_type        = "TargetTrackingScaling"
  service_namespace  = aws_appautoscaling_target.workers[0].service_namespace
  scalable_dimension = aws_appautoscaling_target.workers[0].scalable_dimension
  resource_id        = aws_appautoscaling_target.workers[0].resource_id

  target_tracking_scaling_policy_configuration {
    target_value       = var.fargate.backlog_per_task
    scale_out_cooldown = 60
    scale_in_cooldown  = 300

    customized_metric_specification {
      # Running jobs count too, or a busy service would look idle.
      metrics {
        id          = "backlog"
        expression  = "(waiting + running) / tasks"
        return_data = true
      }

      dynamic "metrics" {
        for_each = {
          waiting = {
            namespace  = "AWS/SQS"
            name       = "ApproximateNumberOfMessagesVisible"
            dimensions = { QueueName = each.value.name }
          }
          running = {
            namespace  = "AWS/SQS"
            name       = "ApproximateNumberOfMessagesNotVisible"
            dimensions = { QueueName = each.value.name }
          }
          tasks = {
            namespace  = "ECS/ContainerInsights"
            name       = "RunningTaskCount"
            dimensions = { ClusterName = local.name, ServiceName = aws_ecs_service.worker[0].name }
          }
        }

        content {
          id          = metrics.key
          return_data = false

          metric_stat {
            stat = "Average"

            metric {
              namespace   = metrics.value.namespace
              metric_name = metrics.value.name

              dynamic "dimensions" {
                for_each = metrics.value.dimensions

                content {
                  name  = dimensions.key
                  value = dimensions.value
                }
              }
            }
          }
        }
      }
    }
  }
}
