AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: sqsjobs queues, store, bucket, policies and alarms, and the Lambda function that runs jobs

Parameters:
  LambdaRuntime:
    Description: The one that package.py printed, or none if only containers will run jobs.
    Type: String
    AllowedValues: [python3.11, python3.12, python3.13, python3.14, none]
  App:
    Description: SQSJOBS_APP, the modules that define your jobs.
    Type: String
    Default: ""
  Prefix:
    Description: SQSJOBS_PREFIX, such as shop-prod-. Two stacks in one region need different ones.
    Type: String
    Default: ""
    AllowedPattern: "[A-Za-z0-9_-]{0,32}"
    ConstraintDescription: may hold up to 32 letters, digits, - and _
  Architecture:
    Type: String
    Default: x86_64
    AllowedValues: [x86_64, arm64]
  MemorySize:
    Type: Number
    Default: 1024
    MinValue: 256
    MaxValue: 10240
  Timeout:
    Description: The function's, in seconds. At least 10 more than the longest job's timeout.
    Type: String
    Default: "120"
    AllowedValues: ["30", "120", "300", "600", "900"]
  MaxConcurrency:
    Description: How many invocations each queue may have at once. The default fits the 10 that
      a new account may be limited to. Raise it if your account's quota is higher.
    Type: Number
    Default: 4
    MinValue: 2
    MaxValue: 1000
  MaxAge:
    Description: The alarm goes off when jobs are waiting and the oldest message is older than
      this, in seconds.
    Type: Number
    Default: 3600
    MinValue: 60
  AlarmTopic:
    Description: The ARN of the SNS topic that the alarms notify.
    Type: String
    Default: ""

Rules:
  LambdaNeedsAnApp:
    RuleCondition: !Not [!Equals [!Ref LambdaRuntime, none]]
    Assertions:
      - Assert: !Not [!Equals [!Ref App, ""]]
        AssertDescription: Set App to the modules that define your jobs.

Mappings:
  # Six times the function's timeout, so that Lambda has time to retry a throttled batch.
  ByTimeout:
    "30": {Visibility: 180}
    "120": {Visibility: 720}
    "300": {Visibility: 1800}
    "600": {Visibility: 3600}
    "900": {Visibility: 5400}

Conditions:
  OnLambda: !Not [!Equals [!Ref LambdaRuntime, none]]
  Notifies: !Not [!Equals [!Ref AlarmTopic, ""]]

Resources:
  # Whatever holds jobs outlives the stack.
  # By its tag, the commands and the sweep find a queue that no job class names.

  Queue:
    Type: AWS::SQS::Queue
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      QueueName: !Sub ${Prefix}default
      MaximumMessageSize: 1048576
      MessageRetentionPeriod: 604800
      VisibilityTimeout: !FindInMap [ByTimeout, !Ref Timeout, Visibility]
      SqsManagedSseEnabled: true
      Tags: [{Key: !Sub "sqsjobs:${Prefix}:default", Value: "-"}]
      RedrivePolicy:
        deadLetterTargetArn: !GetAtt FailedQueue.Arn
        maxReceiveCount: 10

  FailedQueue:
    Type: AWS::SQS::Queue
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      QueueName: !Sub ${Prefix}default-failed
      MaximumMessageSize: 1048576
      MessageRetentionPeriod: 1209600
      SqsManagedSseEnabled: true

  # The FIFO queues are in high-throughput mode, without which they allow 300 calls a second.
  FifoQueue:
    Type: AWS::SQS::Queue
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      QueueName: !Sub ${Prefix}default.fifo
      FifoQueue: true
      DeduplicationScope: messageGroup
      FifoThroughputLimit: perMessageGroupId
      MaximumMessageSize: 1048576
      MessageRetentionPeriod: 604800
      VisibilityTimeout: !FindInMap [ByTimeout, !Ref Timeout, Visibility]
      SqsManagedSseEnabled: true
      Tags: [{Key: !Sub "sqsjobs:${Prefix}:default", Value: "-"}]
      RedrivePolicy:
        deadLetterTargetArn: !GetAtt FailedFifoQueue.Arn
        maxReceiveCount: 1000 # here every wait costs a receive

  FailedFifoQueue:
    Type: AWS::SQS::Queue
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      QueueName: !Sub ${Prefix}default-failed.fifo
      FifoQueue: true
      DeduplicationScope: messageGroup
      FifoThroughputLimit: perMessageGroupId
      MaximumMessageSize: 1048576
      MessageRetentionPeriod: 1209600
      SqsManagedSseEnabled: true

  Table:
    Type: AWS::DynamoDB::Table
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      TableName: !Sub ${Prefix}sqsjobs
      BillingMode: PAY_PER_REQUEST
      AttributeDefinitions:
        - {AttributeName: pk, AttributeType: S}
        - {AttributeName: sk, AttributeType: S}
      KeySchema:
        - {AttributeName: pk, KeyType: HASH}
        - {AttributeName: sk, KeyType: RANGE}
      TimeToLiveSpecification: {AttributeName: expires, Enabled: true}
      SSESpecification: {SSEEnabled: false} # still encrypted; true would use a billed KMS key

  Bucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BucketEncryption:
        ServerSideEncryptionConfiguration:
          - ServerSideEncryptionByDefault: {SSEAlgorithm: AES256}
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true
      LifecycleConfiguration:
        Rules: # Nothing else deletes payloads. Fewer days would take those of living jobs.
          - Id: sqsjobs
            Status: Enabled
            Prefix: sqsjobs/
            ExpirationInDays: 80
            NoncurrentVersionExpiration: {NoncurrentDays: 1}

  ProducerPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Dispatch jobs
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [sqs:GetQueueAttributes, sqs:GetQueueUrl, sqs:SendMessage]
            Resource: [!GetAtt Queue.Arn, !GetAtt FifoQueue.Arn]
          - Effect: Allow
            Action: [dynamodb:DeleteItem, dynamodb:GetItem, dynamodb:PutItem, dynamodb:Query]
            Resource: [!GetAtt Table.Arn]
          - Effect: Allow
            Action: [s3:GetObject, s3:PutObject] # renewing a payload copies it
            Resource: [!Sub "${Bucket.Arn}/sqsjobs/*"]

  WorkerPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Run jobs, and sweep the failed ones
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [sqs:ChangeMessageVisibility, sqs:DeleteMessage, sqs:GetQueueAttributes,
                     sqs:ReceiveMessage, sqs:SendMessage]
            Resource: [!GetAtt Queue.Arn, !GetAtt FailedQueue.Arn,
                       !GetAtt FifoQueue.Arn, !GetAtt FailedFifoQueue.Arn]
          - Effect: Allow
            Action: [sqs:GetQueueUrl, sqs:ListQueueTags, sqs:TagQueue]
            Resource: [!GetAtt Queue.Arn, !GetAtt FifoQueue.Arn]
          - Effect: Allow
            Action: [sqs:ListQueues] # IAM cannot narrow this one
            Resource: ["*"]
          - Effect: Allow
            Action: [dynamodb:DeleteItem, dynamodb:GetItem, dynamodb:PutItem, dynamodb:Query]
            Resource: [!GetAtt Table.Arn]
          - Effect: Allow
            Action: [s3:GetObject, s3:PutObject]
            Resource: [!Sub "${Bucket.Arn}/sqsjobs/*"]
          - Effect: Allow
            Action: [s3:ListBucket] # or S3 reports a missing object as a denial
            Resource: [!GetAtt Bucket.Arn]

  OperatorPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Use the command line and the dashboard
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [sqs:GetQueueAttributes, sqs:GetQueueUrl, sqs:ListQueueTags, sqs:PurgeQueue,
                     sqs:SendMessage]
            Resource: [!GetAtt Queue.Arn, !GetAtt FifoQueue.Arn]
          - Effect: Allow
            Action: [sqs:ChangeMessageVisibility, sqs:DeleteMessage, sqs:GetQueueAttributes,
                     sqs:ReceiveMessage, sqs:SendMessage]
            Resource: [!GetAtt FailedQueue.Arn, !GetAtt FailedFifoQueue.Arn]
          - Effect: Allow
            Action: [dynamodb:DeleteItem, dynamodb:GetItem, dynamodb:PutItem, dynamodb:Query,
                     dynamodb:DescribeTable, dynamodb:DescribeTimeToLive]
            Resource: [!GetAtt Table.Arn]
          - Effect: Allow
            Action: [s3:GetObject, s3:PutObject]
            Resource: [!Sub "${Bucket.Arn}/sqsjobs/*"]
          - Effect: Allow
            Action: [s3:GetLifecycleConfiguration, s3:ListBucket]
            Resource: [!GetAtt Bucket.Arn]
          - Effect: Allow
            Action: [lambda:GetFunctionConcurrency, lambda:GetFunctionConfiguration,
                     lambda:GetFunctionRecursionConfig]
            Resource:
              - !Sub arn:${AWS::Partition}:lambda:${AWS::Region}:${AWS::AccountId}:function:${Prefix}sqsjobs
          - Effect: Allow
            Action: [lambda:GetAccountSettings, lambda:ListEventSourceMappings, sqs:ListQueues]
            Resource: ["*"] # IAM cannot narrow these

  FunctionLogs:
    Type: AWS::Logs::LogGroup
    Condition: OnLambda
    Properties:
      LogGroupName: !Sub /aws/lambda/${Prefix}sqsjobs
      RetentionInDays: 30

  FunctionRole:
    Type: AWS::IAM::Role
    Condition: OnLambda
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: sts:AssumeRole, Principal: {Service: lambda.amazonaws.com}}
      ManagedPolicyArns: [!Ref WorkerPolicy]
      Policies:
        - PolicyName: logs
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: [!GetAtt FunctionLogs.Arn]

  Function:
    Type: AWS::Serverless::Function
    Condition: OnLambda
    Properties:
      FunctionName: !Sub ${Prefix}sqsjobs
      CodeUri: ../build/lambda.zip
      Handler: sqsjobs.aws_lambda.handler
      Runtime: !Ref LambdaRuntime
      Architectures: [!Ref Architecture]
      MemorySize: !Ref MemorySize
      Timeout: !Ref Timeout
      Role: !GetAtt FunctionRole.Arn
      RecursiveLoop: Allow # to Lambda, every retry, chain step and long delay looks like a loop
      Environment:
        Variables:
          SQSJOBS_APP: !Ref App
          SQSJOBS_PREFIX: !Ref Prefix
          SQSJOBS_BUCKET: !Ref Bucket
          SQSJOBS_PARTIAL_BATCH: "true" # safe only with ReportBatchItemFailures on every queue
      # Concurrency is bounded here and not reserved: a throttled message uses up its receives.
      Events:
        Jobs:
          Type: SQS
          Properties:
            Queue: !GetAtt Queue.Arn
            BatchSize: 10
            FunctionResponseTypes: [ReportBatchItemFailures]
            ScalingConfig: {MaximumConcurrency: !Ref MaxConcurrency}
        FifoJobs:
          Type: SQS
          Properties:
            Queue: !GetAtt FifoQueue.Arn
            BatchSize: 1 # or a job that waits would use up the receives of those behind it
            FunctionResponseTypes: [ReportBatchItemFailures]
            ScalingConfig: {MaximumConcurrency: !Ref MaxConcurrency}
        Tick:
          Type: Schedule
          Properties:
            Schedule: cron(* * * * ? *)
            Input: '{"sqsjobs": "tick", "queues": ["default", "default.fifo"]}'

  FailedAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${Queue.QueueName} has failed jobs
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions: [{Name: QueueName, Value: !GetAtt FailedQueue.QueueName}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: ignore # an idle queue stops reporting, with or without failed jobs in it
      AlarmActions: !If [Notifies, [!Ref AlarmTopic], []]

  FifoFailedAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${FifoQueue.QueueName} has failed jobs
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions: [{Name: QueueName, Value: !GetAtt FailedFifoQueue.QueueName}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: ignore
      AlarmActions: !If [Notifies, [!Ref AlarmTopic], []]

  # The oldest message may be a long job that is running. So its age counts only if other jobs
  # have been waiting for 15 minutes without a break.
  AgeAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${Queue.QueueName} is behind
      Metrics:
        - {Id: behind, Expression: "IF(waiting > 0, age, 0)", ReturnData: true}
        - Id: age
          ReturnData: false
          MetricStat:
            Stat: Maximum
            Period: 300
            Metric:
              Namespace: AWS/SQS
              MetricName: ApproximateAgeOfOldestMessage
              Dimensions: [{Name: QueueName, Value: !GetAtt Queue.QueueName}]
        - Id: waiting
          ReturnData: false
          MetricStat:
            Stat: Minimum
            Period: 300
            Metric:
              Namespace: AWS/SQS
              MetricName: ApproximateNumberOfMessagesVisible
              Dimensions: [{Name: QueueName, Value: !GetAtt Queue.QueueName}]
      EvaluationPeriods: 3
      ComparisonOperator: GreaterThanThreshold
      Threshold: !Ref MaxAge
      TreatMissingData: ignore
      AlarmActions: !If [Notifies, [!Ref AlarmTopic], []]

  FifoAgeAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${FifoQueue.QueueName} is behind
      Metrics:
        - {Id: behind, Expression: "IF(waiting > 0, age, 0)", ReturnData: true}
        - Id: age
          ReturnData: false
          MetricStat:
            Stat: Maximum
            Period: 300
            Metric:
              Namespace: AWS/SQS
              MetricName: ApproximateAgeOfOldestMessage
              Dimensions: [{Name: QueueName, Value: !GetAtt FifoQueue.QueueName}]
        - Id: waiting
          ReturnData: false
          MetricStat:
            Stat: Minimum
            Period: 300
            Metric:
              Namespace: AWS/SQS
              MetricName: ApproximateNumberOfMessagesVisible
              Dimensions: [{Name: QueueName, Value: !GetAtt FifoQueue.QueueName}]
      EvaluationPeriods: 3
      ComparisonOperator: GreaterThanThreshold
      Threshold: !Ref MaxAge
      TreatMissingData: ignore
      AlarmActions: !If [Notifies, [!Ref AlarmTopic], []]

Outputs:
  Bucket:
    Description: SQSJOBS_BUCKET
    Value: !Ref Bucket
    Export: {Name: !Sub "${AWS::StackName}-Bucket"}
  ProducerPolicy:
    Value: !Ref ProducerPolicy
    Export: {Name: !Sub "${AWS::StackName}-ProducerPolicy"}
  WorkerPolicy:
    Value: !Ref WorkerPolicy
    Export: {Name: !Sub "${AWS::StackName}-WorkerPolicy"}
  OperatorPolicy:
    Value: !Ref OperatorPolicy
    Export: {Name: !Sub "${AWS::StackName}-OperatorPolicy"}
  FunctionRole:
    Description: Attach to it what your jobs need.
    Condition: OnLambda
    Value: !Ref FunctionRole
