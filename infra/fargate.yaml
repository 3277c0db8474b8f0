AWSTemplateFormatVersion: "2010-09-09"
Description: sqsjobs workers on Fargate, scaled on the backlog of a template.yaml stack

Parameters:
  JobsStack:
    Description: The name of the stack made from template.yaml.
    Type: String
  Prefix:
    Description: That stack's Prefix.
    Type: String
    Default: ""
  App:
    Description: SQSJOBS_APP, the modules that define your jobs.
    Type: String
    MinLength: 1
  Image:
    Description: An image built from the Dockerfile beside this template.
    Type: String
  Subnets:
    Description: They must reach ECR, CloudWatch Logs, SQS, DynamoDB and S3.
    Type: List<AWS::EC2::Subnet::Id>
  SecurityGroups:
    Description: They need no inbound rule.
    Type: List<AWS::EC2::SecurityGroup::Id>
  PublicIp:
    Description: ENABLED for public subnets.
    Type: String
    Default: DISABLED
    AllowedValues: [ENABLED, DISABLED]
  Architecture:
    Type: String
    Default: X86_64
    AllowedValues: [X86_64, ARM64]
  Cpu:
    Type: Number
    Default: 1024
  Memory:
    Type: Number
    Default: 2048
  Processes:
    Type: Number
    Default: 2
    MinValue: 1
  Concurrency:
    Description: Jobs at once in each process.
    Type: Number
    Default: 1
    MinValue: 1
  MinTasks:
    Description: At least one, to run the schedule and sweep the failed jobs.
    Type: Number
    Default: 1
    MinValue: 1
  MaxTasks:
    Type: Number
    Default: 10
    MinValue: 1
  BacklogPerTask:
    Description: How many waiting and running jobs of one queue a task should have.
    Type: Number
    Default: 100
    MinValue: 1

Resources:
  Cluster:
    Type: AWS::ECS::Cluster
    Properties:
      ClusterName: !Sub ${Prefix}sqsjobs
      ClusterSettings: [{Name: containerInsights, Value: enabled}] # it counts the tasks, for scaling

  Logs:
    Type: AWS::Logs::LogGroup
    Properties:
      LogGroupName: !Sub /ecs/${Prefix}sqsjobs
      RetentionInDays: 30

  ExecutionRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: sts:AssumeRole, Principal: {Service: ecs-tasks.amazonaws.com}}
      ManagedPolicyArns:
        - !Sub arn:${AWS::Partition}:iam::aws:policy/service-role/AmazonECSTaskExecutionRolePolicy

  TaskRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: sts:AssumeRole, Principal: {Service: ecs-tasks.amazonaws.com}}
      ManagedPolicyArns:
        - Fn::ImportValue: !Sub ${JobsStack}-WorkerPolicy
      Policies:
        - PolicyName: protect-task
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [ecs:UpdateTaskProtection]
                Resource:
                  - !Sub arn:${AWS::Partition}:ecs:${AWS::Region}:${AWS::AccountId}:task/${Cluster}/*

  Task:
    Type: AWS::ECS::TaskDefinition
    Properties:
      Family: !Sub ${Prefix}sqsjobs
      RequiresCompatibilities: [FARGATE]
      NetworkMode: awsvpc
      RuntimePlatform: {OperatingSystemFamily: LINUX, CpuArchitecture: !Ref Architecture}
      Cpu: !Ref Cpu
      Memory: !Ref Memory
      ExecutionRoleArn: !GetAtt ExecutionRole.Arn
      TaskRoleArn: !GetAtt TaskRole.Arn
      ContainerDefinitions:
        - Name: worker
          Image: !Ref Image
          Command:
            - work
            - --queue=default,default.fifo
            - !Sub --processes=${Processes}
            - !Sub --concurrency=${Concurrency}
            - --grace=110
            - --health-port=8080
            - --protect-task
            - --schedule
          StopTimeout: 120 # Fargate's most. The worker needs a few seconds beyond --grace.
          Environment:
            - {Name: AWS_DEFAULT_REGION, Value: !Ref AWS::Region}
            - {Name: SQSJOBS_APP, Value: !Ref App}
            - Name: SQSJOBS_BUCKET
              Value:
                Fn::ImportValue: !Sub ${JobsStack}-Bucket
            - {Name: SQSJOBS_PREFIX, Value: !Ref Prefix}
          HealthCheck:
            Command:
              - CMD
              - python
              - -c
              - import urllib.request as r; r.urlopen('http://127.0.0.1:8080/live')
            Interval: 30
            Timeout: 20
            Retries: 3
            StartPeriod: 60
          LogConfiguration:
            LogDriver: awslogs
            Options:
              awslogs-group: !Ref Logs
              awslogs-region: !Ref AWS::Region
              awslogs-stream-prefix: sqsjobs

  Service:
    Type: AWS::ECS::Service
    Properties:
      ServiceName: worker
      Cluster: !Ref Cluster
      TaskDefinition: !Ref Task
      LaunchType: FARGATE
      DeploymentConfiguration:
        DeploymentCircuitBreaker: {Enable: true, Rollback: true}
      NetworkConfiguration:
        AwsvpcConfiguration:
          Subnets: !Ref Subnets
          SecurityGroups: !Ref SecurityGroups
          AssignPublicIp: !Ref PublicIp

  Scaling:
    Type: AWS::ApplicationAutoScaling::ScalableTarget
    Properties:
      ServiceNamespace: ecs
      ScalableDimension: ecs:service:DesiredCount
      ResourceId: !Sub service/${Cluster}/${Service.Name}
      MinCapacity: !Ref MinTasks
      MaxCapacity: !Ref MaxTasks

  # The service grows if any queue asks for that, and shrinks only if all do.

  OnBacklog:
    Type: AWS::ApplicationAutoScaling::ScalingPolicy
    Properties:
      PolicyName: backlog-of-default
      PolicyType: TargetTrackingScaling
      ScalingTargetId: !Ref Scaling
      TargetTrackingScalingPolicyConfiguration:
        TargetValue: !Ref BacklogPerTask
        ScaleOutCooldown: 60
        ScaleInCooldown: 300
        CustomizedMetricSpecification:
          Metrics: # Running jobs count too, or a busy service would look idle.
            - {Id: backlog, Expression: (waiting + running) / tasks, ReturnData: true}
            - Id: waiting
              ReturnData: false
              MetricStat:
                Stat: Average
                Metric:
                  Namespace: AWS/SQS
                  MetricName: ApproximateNumberOfMessagesVisible
                  Dimensions: [{Name: QueueName, Value: !Sub "${Prefix}default"}]
            - Id: running
              ReturnData: false
              MetricStat:
                Stat: Average
                Metric:
                  Namespace: AWS/SQS
                  MetricName: ApproximateNumberOfMessagesNotVisible
                  Dimensions: [{Name: QueueName, Value: !Sub "${Prefix}default"}]
            - Id: tasks
              ReturnData: false
              MetricStat:
                Stat: Average
                Metric:
                  Namespace: ECS/ContainerInsights
                  MetricName: RunningTaskCount
                  Dimensions:
                    - {Name: ClusterName, Value: !Ref Cluster}
                    - {Name: ServiceName, Value: !GetAtt Service.Name}

  OnFifoBacklog:
    Type: AWS::ApplicationAutoScaling::ScalingPolicy
    Properties:
      PolicyName: backlog-of-default.fifo
      PolicyType: TargetTrackingScaling
      ScalingTargetId: !Ref Scaling
      TargetTrackingScalingPolicyConfiguration:
        TargetValue: !Ref BacklogPerTask
        ScaleOutCooldown: 60
        ScaleInCooldown: 300
        CustomizedMetricSpecification:
          Metrics:
            - {Id: backlog, Expression: (waiting + running) / tasks, ReturnData: true}
            - Id: waiting
              ReturnData: false
              MetricStat:
                Stat: Average
                Metric:
                  Namespace: AWS/SQS
                  MetricName: ApproximateNumberOfMessagesVisible
                  Dimensions: [{Name: QueueName, Value: !Sub "${Prefix}default.fifo"}]
            - Id: running
              ReturnData: false
              MetricStat:
                Stat: Average
                Metric:
                  Namespace: AWS/SQS
                  MetricName: ApproximateNumberOfMessagesNotVisible
                  Dimensions: [{Name: QueueName, Value: !Sub "${Prefix}default.fifo"}]
            - Id: tasks
              ReturnData: false
              MetricStat:
                Stat: Average
                Metric:
                  Namespace: ECS/ContainerInsights
                  MetricName: RunningTaskCount
                  Dimensions:
                    - {Name: ClusterName, Value: !Ref Cluster}
                    - {Name: ServiceName, Value: !GetAtt Service.Name}

Outputs:
  TaskRole:
    Description: Attach to it what your jobs need.
    Value: !Ref TaskRole
