AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: lakemirror keeps a mirror of Hudi and Paimon tables, seconds behind the source.

Parameters:
  # The first subscription. infra/subscription.yaml adds more, and checks these values.
  SourceBucket:
    Type: String
    Description: An existing bucket that holds tables. It is never written.
  MirrorBucket:
    Type: String
    Description: An existing bucket for the mirror.
  SourcePrefix:
    Type: String
    Default: ""
    Description: A table or a folder above tables. Empty for the whole bucket.
  MirrorPrefix:
    Type: String
    Default: ""
    Description: The folder that stands for SourcePrefix in the mirror.
  Scope:
    Type: String
    Default: timeline
    AllowedValues: [timeline, table]
    Description: timeline copies metadata only; table keeps a replica that engines can read.
  Include:
    Type: String
    Default: ""
    Description: Comma-separated globs on a table's path under SourcePrefix. Empty for every table.
  Exclude:
    Type: String
    Default: ""
    Description: Comma-separated globs of tables to leave out.
  Adopt:
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
    Description: Take over destinations that already hold files.
  FollowRecreated:
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
    Description: In scope table, replace a replica whose source was re-created, instead of holding it.
  RetainDays:
    Type: Number
    Default: 0
    MinValue: 0
    MaxValue: 3650
    Description: In scope table, keep the data that leaves a replica this many days, for lakemirror restore. 0 keeps none.
  CleanBatchPartitions:
    Type: Number
    Default: 1000
    MinValue: 1
    Description: The most partitions in one batch of a clean.
  EnableEventBridge:
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
    Description: Turn on SourceBucket's EventBridge notifications. Say false for another account's bucket.
  DirectNotifications:
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
    Description: Have the source bucket notify the queue itself, which is free, in place of EventBridge. The stack needs WakeOn=completions.
  SourceKmsKeyArn:
    Type: String
    Default: ""
    Description: The KMS keys of the source's objects, comma-separated.
  MirrorKmsKeyArn:
    Type: String
    Default: ""
    Description: The mirror bucket's default KMS key, and any earlier ones, comma-separated.
  OperatorArn:
    Type: String
    Default: ""
    Description: An IAM role or user that may assume the first subscription's role, to run lakemirror doctor.
  SourceCatalog:
    Type: String
    Default: ""
    Description: The Glue catalog that names the source's tables, as glue://REGION. It is never written.
  MirrorCatalog:
    Type: String
    Default: ""
    Description: The Glue catalog in which the replicas are kept registered, as glue://REGION.
  DatabasePrefix:
    Type: String
    Default: ""
    Description: Put before each database's name in MirrorCatalog.
  DatabaseSuffix:
    Type: String
    Default: ""
    Description: Put after each database's name in MirrorCatalog.

  # The whole stack.
  Events:
    Type: String
    Default: eventbridge
    AllowedValues: [eventbridge, none]
    Description: none makes no event rules, which leaves OwnQueueArn and the sweep.
  WakeOn:
    Type: String
    Default: everything
    AllowedValues: [everything, completions]
    Description: completions costs less than half. Pending files then reach the mirror with the next completed instant.
  OwnQueueArn:
    Type: String
    Default: ""
    Description: A queue of yours that receives S3 notifications, to be consumed as well.
  OwnQueueKmsKeyArn:
    Type: String
    Default: ""
    Description: That queue's KMS key, if it has one.
  SourceAccounts:
    Type: String
    Default: ""
    AllowedPattern: "([0-9]{12}(,[0-9]{12})*)?"
    Description: Other accounts that may forward events to this account's default bus, comma-separated.
  SweepSchedule:
    Type: String
    Default: rate(1 hour)
    Description: How often to look for new tables and lost events. Listing is the idle cost.
  ScrubEveryHours:
    Type: Number
    Default: 24
    MinValue: 0
    Description: How often to compare each replica's data files with the source's, in whole hours. 0 for never.
  LiveConcurrency:
    Type: String
    Default: "64"
    AllowedValues: ["2", "4", "8", "16", "32", "64", "128", "256", "1000"]
    Description: The most invocations at once for live commits.
  BackfillConcurrency:
    Type: String
    Default: "8"
    AllowedValues: ["2", "4", "8", "16", "32", "64", "128", "256", "1000"]
    Description: The most invocations at once for first copies and sweeps.
  TimeoutSeconds:
    Type: String
    Default: "120"
    AllowedValues: ["120", "300", "900"]
    Description: The length of an invocation. After a crash, a table waits this long plus a minute.
  Architecture:
    Type: String
    Default: x86_64
    AllowedValues: [x86_64, arm64]
    Description: Give the same value to sam build.
  LagAlarmSeconds:
    Type: Number
    Default: 900
    MinValue: 1
    Description: The lag that raises an alarm.
  SweepAlarmSeconds:
    Type: Number
    Default: 10800
    MinValue: 1
    Description: The time without a sweep that raises an alarm. Keep it above SweepSchedule's period.
  EventGraceSeconds:
    Type: Number
    Default: 300
    MinValue: 0
    Description: A change that the sweep finds counts as missed once it is this old.
  AlarmTopicArn:
    Type: String
    Default: ""
    Description: An SNS topic that hears of alarms.
  LogRetentionDays:
    Type: Number
    Default: 30
    Description: One of the periods that CloudWatch Logs offers.

Mappings:
  # A lease outlasts its invocation by 30 s. A message must stay hidden for longer, or its second
  # delivery would meet the lease of its own crashed pass and be dropped.
  ByTimeout:
    "120": { Visibility: 180 }
    "300": { Visibility: 360 }
    "900": { Visibility: 960 }
  # A parameter is always a string, which the emulator refuses as a MaximumConcurrency.
  Numbers:
    "2": { Value: 2 }
    "4": { Value: 4 }
    "8": { Value: 8 }
    "16": { Value: 16 }
    "32": { Value: 32 }
    "64": { Value: 64 }
    "128": { Value: 128 }
    "256": { Value: 256 }
    "1000": { Value: 1000 }

Conditions:
  UsesEventBridge: !Equals [!Ref Events, eventbridge]
  WakesOnEverything: !And [!Condition UsesEventBridge, !Equals [!Ref WakeOn, everything]]
  WakesOnCompletions: !And [!Condition UsesEventBridge, !Equals [!Ref WakeOn, completions]]
  HasOwnQueue: !Not [!Equals [!Ref OwnQueueArn, ""]]
  HasOwnQueueKey: !Not [!Equals [!Ref OwnQueueKmsKeyArn, ""]]
  HasEvents: !Or [!Condition UsesEventBridge, !Condition HasOwnQueue]
  HasSourceAccounts: !Not [!Equals [!Ref SourceAccounts, ""]]
  HasAlarmTopic: !Not [!Equals [!Ref AlarmTopicArn, ""]]

Globals:
  Function:
    Runtime: provided.al2023
    Handler: bootstrap
    Architectures: [!Ref Architecture]
    Environment:
      Variables:
        LAKEMIRROR_STATE_TABLE: !Ref StateTable
        LAKEMIRROR_BACKFILL_QUEUE_URL: !Ref BackfillQueue

Resources:
  StateTable:
    Type: AWS::DynamoDB::Table
    Properties:
      BillingMode: PAY_PER_REQUEST
      AttributeDefinitions:
        - { AttributeName: pk, AttributeType: S }
        - { AttributeName: sk, AttributeType: S }
      KeySchema:
        - { AttributeName: pk, KeyType: HASH }
        - { AttributeName: sk, KeyType: RANGE }
      PointInTimeRecoverySpecification: { PointInTimeRecoveryEnabled: true }
      SSESpecification: { SSEEnabled: true }

  Queue:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: true
      VisibilityTimeout: !FindInMap [ByTimeout, !Ref TimeoutSeconds, Visibility]
      RedrivePolicy: { deadLetterTargetArn: !GetAtt DeadLetterQueue.Arn, maxReceiveCount: 5 }

  # First copies and sweeps wait here, so that they never delay a live commit.
  BackfillQueue:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: true
      MessageRetentionPeriod: 1123200
      VisibilityTimeout: !FindInMap [ByTimeout, !Ref TimeoutSeconds, Visibility]
      RedrivePolicy: { deadLetterTargetArn: !GetAtt DeadLetterQueue.Arn, maxReceiveCount: 5 }

  DeadLetterQueue:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: true
      MessageRetentionPeriod: 1209600

  QueuePolicy:
    Type: AWS::SQS::QueuePolicy
    Condition: UsesEventBridge
    Properties:
      Queues: [!Ref Queue]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: { Service: events.amazonaws.com }
            Action: sqs:SendMessage
            Resource: !GetAtt Queue.Arn
            Condition:
              ArnEquals:
                aws:SourceArn:
                  - !If [WakesOnCompletions, !GetAtt CompletionRule.Arn, !GetAtt HudiRule.Arn]
                  - !If [WakesOnCompletions, !GetAtt RareChangeRule.Arn, !GetAtt PaimonSnapshotRule.Arn]
                  - !GetAtt PaimonSchemaAndTagRule.Arn
          - !If
            - WakesOnCompletions
            - Effect: Allow
              Principal: { Service: s3.amazonaws.com }
              Action: sqs:SendMessage
              Resource: !GetAtt Queue.Arn
              Condition: { StringEquals: { aws:SourceAccount: !Ref AWS::AccountId } }
            - !Ref AWS::NoValue

  # A bus allows 30 rules with wildcards, so these serve every bucket, and the function drops what
  # no subscription covers. There are three because EventBridge refuses one pattern with this many
  # wildcards as too complex. A leading * also matches a table at a bucket's root.
  HudiRule:
    Type: AWS::Events::Rule
    Condition: WakesOnEverything
    Properties:
      EventPattern:
        source: [aws.s3]
        detail-type: [Object Created, Object Deleted]
        detail:
          object:
            key:
              - wildcard: "*.hoodie/timeline/*"
              - wildcard: "*.hoodie/2*"
              - wildcard: "*/.commits_.archive.*"
              - suffix: .hoodie/hoodie.properties
              - suffix: .hoodie/hoodie.properties.backup
              - suffix: .hoodie/.index_defs/index.json
              # For timelines in a folder of another name, and instant times of other shapes.
              - suffix: /_version_
              - suffix: .requested
              - suffix: .inflight
              - suffix: .commit
              - suffix: .deltacommit
              - suffix: .replacecommit
              - suffix: .clean
              - suffix: .rollback
              - suffix: .restore
              - suffix: .savepoint
              - suffix: .indexing
      Targets: [{ Id: queue, Arn: !GetAtt Queue.Arn }]

  PaimonSnapshotRule:
    Type: AWS::Events::Rule
    Condition: WakesOnEverything
    Properties:
      EventPattern:
        source: [aws.s3]
        detail-type: [Object Created, Object Deleted]
        detail:
          object:
            key:
              - wildcard: "*snapshot/snapshot-*"
              - wildcard: "*changelog/changelog-*"
      Targets: [{ Id: queue, Arn: !GetAtt Queue.Arn }]

  PaimonSchemaAndTagRule:
    Type: AWS::Events::Rule
    Condition: UsesEventBridge
    Properties:
      EventPattern:
        source: [aws.s3]
        detail-type: [Object Created, Object Deleted]
        detail:
          object:
            key:
              - wildcard: "*schema/schema-*"
              - wildcard: "*tag/tag-*"
      Targets: [{ Id: queue, Arn: !GetAtt Queue.Arn }]

  # With WakeOn=completions these two take the place of the first two. A bucket's own notifications
  # have the same suffixes, in functions/subscribe/src/direct.rs.
  CompletionRule:
    Type: AWS::Events::Rule
    Condition: WakesOnCompletions
    Properties:
      EventPattern:
        source: [aws.s3]
        detail-type: [Object Created]
        detail:
          object:
            key:
              - suffix: .commit
              - suffix: .deltacommit
              - suffix: .replacecommit
              - suffix: .clean
              - suffix: .indexing
              - suffix: /_version_
              - suffix: snapshot/LATEST
      Targets: [{ Id: queue, Arn: !GetAtt Queue.Arn }]

  RareChangeRule:
    Type: AWS::Events::Rule
    Condition: WakesOnCompletions
    Properties:
      EventPattern:
        source: [aws.s3]
        detail-type: [Object Created, Object Deleted]
        detail:
          object:
            key:
              - suffix: .hoodie/hoodie.properties
              - suffix: .hoodie/hoodie.properties.backup
              - suffix: .hoodie/.index_defs/index.json
              - suffix: .rollback
              - suffix: .rollback.requested
              - suffix: .restore
              - suffix: .savepoint
              - suffix: .savepoint.inflight
              - suffix: schema/schema-0
      Targets: [{ Id: queue, Arn: !GetAtt Queue.Arn }]

  SourceAccountsPolicy:
    Type: AWS::Events::EventBusPolicy
    Condition: HasSourceAccounts
    Properties:
      StatementId: !Select [2, !Split [/, !Ref AWS::StackId]]
      Statement:
        Effect: Allow
        Principal: { AWS: !Split [",", !Ref SourceAccounts] }
        Action: events:PutEvents
        Resource: !Sub arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:event-bus/default
        Condition: { ForAllValues:StringEquals: { events:source: aws.s3 } }

  Function:
    Type: AWS::Serverless::Function
    Metadata:
      BuildMethod: rust-cargolambda
    Properties:
      CodeUri: functions/mirror
      Role: !GetAtt FunctionRole.Arn
      MemorySize: 512
      Timeout: !Ref TimeoutSeconds
      # Large metadata files are spooled to /tmp.
      EphemeralStorage: { Size: 4096 }
      # A long copy continues by sending itself messages, more than Lambda's 16 times.
      RecursiveLoop: Allow
      LoggingConfig: { LogGroup: !Ref FunctionLogs }
      Environment:
        Variables:
          LAKEMIRROR_QUEUE_URL: !Ref Queue
          LAKEMIRROR_EVENT_GRACE_SECONDS: !Ref EventGraceSeconds
          LAKEMIRROR_SCRUB_HOURS: !Ref ScrubEveryHours
          LAKEMIRROR_WAKE_ON: !Ref WakeOn
      Events:
        Live:
          Type: SQS
          Properties:
            Queue: !GetAtt Queue.Arn
            BatchSize: 10
            FunctionResponseTypes: [ReportBatchItemFailures]
            ScalingConfig: { MaximumConcurrency: !FindInMap [Numbers, !Ref LiveConcurrency, Value] }
        Backfill:
          Type: SQS
          Properties:
            Queue: !GetAtt BackfillQueue.Arn
            BatchSize: 4
            FunctionResponseTypes: [ReportBatchItemFailures]
            ScalingConfig: { MaximumConcurrency: !FindInMap [Numbers, !Ref BackfillConcurrency, Value] }
        Sweep:
          Type: Schedule
          Properties:
            Schedule: !Ref SweepSchedule
            Input: '{"lakemirror":"sweep"}'
        # Counts held, failed and lagging tables for the alarms. It reads no source whose mirror keeps up.
        # It also queues a round for each standby catalog.
        Census:
          Type: Schedule
          Properties:
            Schedule: rate(5 minutes)
            Input: '{"lakemirror":"census"}'

  OwnQueueMapping:
    Type: AWS::Lambda::EventSourceMapping
    Condition: HasOwnQueue
    Properties:
      FunctionName: !Ref Function
      EventSourceArn: !Ref OwnQueueArn
      BatchSize: 10
      FunctionResponseTypes: [ReportBatchItemFailures]
      ScalingConfig: { MaximumConcurrency: !FindInMap [Numbers, !Ref LiveConcurrency, Value] }

  FunctionLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: !Ref LogRetentionDays

  # It has no rights in S3: the function assumes each subscription's role.
  FunctionRole:
    Type: AWS::IAM::Role
    Metadata:
      # On AWS, SendMessage covers batches. The emulator asks for SendMessageBatch, which AWS ignores.
      cfn-lint: { config: { ignore_checks: [W3037] } }
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - { Effect: Allow, Action: sts:AssumeRole, Principal: { Service: lambda.amazonaws.com } }
      Policies:
        - PolicyName: function
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: sts:AssumeRole
                Resource: !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:role/lakemirror/${AWS::Region}/${AWS::StackName}/mirror/*
              - Effect: Allow
                Action: [dynamodb:GetItem, dynamodb:Query, dynamodb:PutItem, dynamodb:UpdateItem, dynamodb:DeleteItem]
                Resource: !GetAtt StateTable.Arn
              - Effect: Allow
                Action: [sqs:SendMessage, sqs:SendMessageBatch]
                Resource: [!GetAtt Queue.Arn, !GetAtt BackfillQueue.Arn]
              - Effect: Allow
                Action: [sqs:ReceiveMessage, sqs:DeleteMessage, sqs:GetQueueAttributes]
                Resource:
                  - !GetAtt Queue.Arn
                  - !GetAtt BackfillQueue.Arn
                  - !If [HasOwnQueue, !Ref OwnQueueArn, !Ref AWS::NoValue]
              - !If
                - HasOwnQueueKey
                - { Effect: Allow, Action: kms:Decrypt, Resource: !Ref OwnQueueKmsKeyArn }
                - !Ref AWS::NoValue
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt FunctionLogs.Arn

  SubscribeFunction:
    Type: AWS::Serverless::Function
    Metadata:
      BuildMethod: rust-cargolambda
    Properties:
      CodeUri: functions/subscribe
      Role: !GetAtt SubscribeRole.Arn
      MemorySize: 256
      Timeout: 540
      LoggingConfig: { LogGroup: !Ref SubscribeLogs }
      Environment:
        Variables:
          LAKEMIRROR_DIRECT_QUEUE_ARN: !If [WakesOnCompletions, !GetAtt Queue.Arn, ""]

  SubscribeLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: !Ref LogRetentionDays

  SubscribeRole:
    Type: AWS::IAM::Role
    Metadata:
      cfn-lint: { config: { ignore_checks: [W3037] } }
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - { Effect: Allow, Action: sts:AssumeRole, Principal: { Service: lambda.amazonaws.com } }
      Policies:
        - PolicyName: subscribe
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: sts:AssumeRole
                Resource: !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:role/lakemirror/${AWS::Region}/${AWS::StackName}/subscribe/*
              - Effect: Allow
                Action: [dynamodb:Query, dynamodb:PutItem, dynamodb:DeleteItem]
                Resource: !GetAtt StateTable.Arn
              - Effect: Allow
                Action: [sqs:SendMessage, sqs:SendMessageBatch]
                Resource: !GetAtt BackfillQueue.Arn
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt SubscribeLogs.Arn

  FirstSubscription:
    Type: AWS::CloudFormation::Stack
    Properties:
      TemplateURL: infra/subscription.yaml
      Parameters:
        StackName: ""
        ParentStackName: !Ref AWS::StackName
        FunctionRoleArn: !GetAtt FunctionRole.Arn
        SubscribeRoleArn: !GetAtt SubscribeRole.Arn
        SubscribeFunctionArn: !GetAtt SubscribeFunction.Arn
        SourceBucket: !Ref SourceBucket
        SourcePrefix: !Ref SourcePrefix
        MirrorBucket: !Ref MirrorBucket
        MirrorPrefix: !Ref MirrorPrefix
        Scope: !Ref Scope
        Include: !Ref Include
        Exclude: !Ref Exclude
        Adopt: !Ref Adopt
        FollowRecreated: !Ref FollowRecreated
        RetainDays: !Ref RetainDays
        CleanBatchPartitions: !Ref CleanBatchPartitions
        EnableEventBridge: !If [UsesEventBridge, !Ref EnableEventBridge, "false"]
        DirectNotifications: !Ref DirectNotifications
        SourceKmsKeyArn: !Ref SourceKmsKeyArn
        MirrorKmsKeyArn: !Ref MirrorKmsKeyArn
        OperatorArn: !Ref OperatorArn
        SourceCatalog: !Ref SourceCatalog
        MirrorCatalog: !Ref MirrorCatalog
        DatabasePrefix: !Ref DatabasePrefix
        DatabaseSuffix: !Ref DatabaseSuffix

  LagAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A table has an old change that is not mirrored. See LagAlarm in docs/runbook.md.
      Namespace: LakeMirror
      MetricName: BehindSeconds
      Dimensions: [{ Name: StateTable, Value: !Ref StateTable }]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: !Ref LagAlarmSeconds
      TreatMissingData: ignore
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  QueueAgeAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Events are waiting too long. See QueueAgeAlarm in docs/runbook.md.
      Namespace: AWS/SQS
      MetricName: ApproximateAgeOfOldestMessage
      Dimensions: [{ Name: QueueName, Value: !GetAtt Queue.QueueName }]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: !Ref LagAlarmSeconds
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  HeldTablesAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A source lost something without a cause, and its mirror is held. See HeldTablesAlarm in docs/runbook.md.
      Namespace: LakeMirror
      MetricName: TablesHeld
      Dimensions: [{ Name: StateTable, Value: !Ref StateTable }]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: ignore
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  FailedTablesAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A table keeps failing. See FailedTablesAlarm in docs/runbook.md.
      Namespace: LakeMirror
      MetricName: TablesFailed
      Dimensions: [{ Name: StateTable, Value: !Ref StateTable }]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 2
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: ignore
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  MarginAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A source will soon remove commits that its mirror lacks. See MarginAlarm in docs/runbook.md.
      Namespace: LakeMirror
      MetricName: TablesAtRisk
      Dimensions: [{ Name: StateTable, Value: !Ref StateTable }]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: ignore
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  DeadLettersAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Messages failed five times. See DeadLettersAlarm in docs/runbook.md.
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions: [{ Name: QueueName, Value: !GetAtt DeadLetterQueue.QueueName }]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  MissedChangesAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasEvents
    Properties:
      AlarmDescription: The sweep found changes that no event announced. See MissedChangesAlarm in docs/runbook.md.
      Namespace: LakeMirror
      MetricName: MissedChanges
      Dimensions: [{ Name: StateTable, Value: !Ref StateTable }]
      Statistic: Sum
      Period: 3600
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  MendedAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A scrub had to mend a replica. See MendedAlarm in docs/runbook.md.
      Namespace: LakeMirror
      MetricName: ObjectsMended
      Dimensions: [{ Name: StateTable, Value: !Ref StateTable }]
      Statistic: Sum
      Period: 3600
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  SweepProblemsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: The sweep cannot search a folder. See SweepProblemsAlarm in docs/runbook.md.
      Namespace: LakeMirror
      MetricName: SweepProblems
      Dimensions: [{ Name: StateTable, Value: !Ref StateTable }]
      Statistic: Sum
      Period: 3600
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  CatalogAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A standby catalog cannot be kept current. See CatalogAlarm in docs/runbook.md.
      Namespace: LakeMirror
      MetricName: CatalogProblems
      Dimensions: [{ Name: StateTable, Value: !Ref StateTable }]
      Statistic: Sum
      Period: 600
      EvaluationPeriods: 2
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  SweepAgeAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A subscription has gone too long without a sweep. See SweepAgeAlarm in docs/runbook.md.
      Namespace: LakeMirror
      MetricName: SweepAgeSeconds
      Dimensions: [{ Name: StateTable, Value: !Ref StateTable }]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: !Ref SweepAlarmSeconds
      TreatMissingData: ignore
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  FunctionErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: The function keeps crashing or timing out. See FunctionErrorsAlarm in docs/runbook.md.
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions: [{ Name: FunctionName, Value: !Ref Function }]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 2
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

Outputs:
  State:
    Description: The value of the CLI's --state.
    Value: !Sub dynamodb://${StateTable}
  QueueUrl:
    Value: !Ref Queue
  BackfillQueueUrl:
    Value: !Ref BackfillQueue
  DeadLetterQueueUrl:
    Value: !Ref DeadLetterQueue
  FunctionName:
    Value: !Ref Function
    Export: { Name: !Sub "${AWS::StackName}-FunctionName" }
  LogGroup:
    Value: !Ref FunctionLogs
    Export: { Name: !Sub "${AWS::StackName}-LogGroup" }
  SubscriptionId:
    Description: The first subscription's name in metrics and in `lakemirror subscriptions`.
    Value: !GetAtt FirstSubscription.Outputs.SubscriptionId
  RoleArn:
    Description: The first subscription's role, to name in another account's bucket and key policies.
    Value: !GetAtt FirstSubscription.Outputs.RoleArn

  # For the templates in infra/.
  FunctionRoleArn:
    Value: !GetAtt FunctionRole.Arn
    Export: { Name: !Sub "${AWS::StackName}-FunctionRoleArn" }
  SubscribeRoleArn:
    Value: !GetAtt SubscribeRole.Arn
    Export: { Name: !Sub "${AWS::StackName}-SubscribeRoleArn" }
  SubscribeFunctionArn:
    Value: !GetAtt SubscribeFunction.Arn
    Export: { Name: !Sub "${AWS::StackName}-SubscribeFunctionArn" }
  StateTable:
    Value: !Ref StateTable
    Export: { Name: !Sub "${AWS::StackName}-StateTable" }
  QueueName:
    Value: !GetAtt Queue.QueueName
    Export: { Name: !Sub "${AWS::StackName}-QueueName" }
  BackfillQueueName:
    Value: !GetAtt BackfillQueue.QueueName
    Export: { Name: !Sub "${AWS::StackName}-BackfillQueueName" }
  DeadLetterQueueName:
    Value: !GetAtt DeadLetterQueue.QueueName
    Export: { Name: !Sub "${AWS::StackName}-DeadLetterQueueName" }
