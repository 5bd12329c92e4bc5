AWSTemplateFormatVersion: "2010-09-09"
Description: Adds one bucket or prefix to a running lakemirror stack. Deleting this stack keeps the mirror.

Metadata:
  AWS::CloudFormation::Interface:
    ParameterGroups:
      - Label: { default: What goes where }
        Parameters: [StackName, SourceBucket, SourcePrefix, MirrorBucket, MirrorPrefix, Scope, Include, Exclude]
      - Label: { default: Behaviour }
        Parameters: [Adopt, FollowRecreated, RetainDays, CleanBatchPartitions, EnableEventBridge, DirectNotifications]
      - Label: { default: A standby catalog }
        Parameters: [SourceCatalog, MirrorCatalog, DatabasePrefix, DatabaseSuffix]
      - Label: { default: Access }
        Parameters: [SourceKmsKeyArn, MirrorKmsKeyArn, OperatorArn]
      - Label: { default: Leave empty; template.yaml sets these for its first subscription }
        Parameters: [ParentStackName, FunctionRoleArn, SubscribeRoleArn, SubscribeFunctionArn]

Parameters:
  StackName:
    Type: String
    Default: lakemirror
    Description: The stack that template.yaml made, in this account and region.
  SourceBucket:
    Type: String
    AllowedPattern: "[A-Za-z0-9._-]{3,255}"
    ConstraintDescription: must be a bucket's name, without s3://
    Description: An existing bucket that holds tables. It is never written.
  SourcePrefix:
    Type: String
    Default: ""
    AllowedPattern: "([^/*?$]+/)*[^/*?$]*"
    ConstraintDescription: must be a folder such as lake/sales, without a leading slash, *, ? or $
    Description: A table or a folder above tables. Empty for the whole bucket.
  MirrorBucket:
    Type: String
    AllowedPattern: "[A-Za-z0-9._-]{3,255}"
    ConstraintDescription: must be a bucket's name, without s3://
    Description: An existing bucket for the mirror.
  MirrorPrefix:
    Type: String
    Default: ""
    AllowedPattern: "([^/*?$]+/)*[^/*?$]*"
    ConstraintDescription: must be a folder such as lake/sales, without a leading slash, *, ? or $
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
    Description: >-
      Turn on the source bucket's EventBridge notifications. Say false for another account's bucket,
      your own queue, or sweep-only use.
  DirectNotifications:
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
    Description: Have the source bucket notify the queue itself, which is free, in place of EventBridge. The stack needs WakeOn=completions.
  SourceKmsKeyArn:
    Type: String
    Default: ""
    AllowedPattern: "((arn:[^:]+:kms:[^:]+:[0-9]{12}:key/[^,*]+,)*arn:[^:]+:kms:[^:]+:[0-9]{12}:key/[^,*]+)?"
    ConstraintDescription: must be key ARNs, not aliases, with no comma at the end
    Description: The KMS keys of the source's objects, comma-separated.
  MirrorKmsKeyArn:
    Type: String
    Default: ""
    AllowedPattern: "((arn:[^:]+:kms:[^:]+:[0-9]{12}:key/[^,*]+,)*arn:[^:]+:kms:[^:]+:[0-9]{12}:key/[^,*]+)?"
    ConstraintDescription: must be key ARNs, not aliases, with no comma at the end
    Description: The mirror bucket's default KMS key, and any earlier ones, comma-separated.
  OperatorArn:
    Type: String
    Default: ""
    Description: An IAM role or user that may assume this subscription's role, to run lakemirror doctor.
  SourceCatalog:
    Type: String
    Default: ""
    AllowedPattern: "(glue://[a-z0-9-]+(/[0-9]{12})?)?"
    ConstraintDescription: must be glue://REGION or glue://REGION/ACCOUNT
    Description: The Glue catalog that names the source's tables, as glue://REGION. It is never written.
  MirrorCatalog:
    Type: String
    Default: ""
    AllowedPattern: "(glue://[a-z0-9-]+(/[0-9]{12})?)?"
    ConstraintDescription: must be glue://REGION or glue://REGION/ACCOUNT
    Description: The Glue catalog in which the replicas are kept registered, as glue://REGION.
  DatabasePrefix:
    Type: String
    Default: ""
    AllowedPattern: "[a-z0-9_]*"
    ConstraintDescription: must be lower-case letters, digits and underscores
    Description: Put before each database's name in MirrorCatalog.
  DatabaseSuffix:
    Type: String
    Default: ""
    AllowedPattern: "[a-z0-9_]*"
    ConstraintDescription: must be lower-case letters, digits and underscores
    Description: Put after each database's name in MirrorCatalog.
  # A nested stack cannot import from its parent, so it gets these, and an empty StackName.
  ParentStackName: { Type: String, Default: "" }
  FunctionRoleArn: { Type: String, Default: "" }
  SubscribeRoleArn: { Type: String, Default: "" }
  SubscribeFunctionArn: { Type: String, Default: "" }

Conditions:
  Nested: !Not [!Equals [!Ref ParentStackName, ""]]
  SwitchesEventsOn: !Or [!Equals [!Ref EnableEventBridge, "true"], !Equals [!Ref DirectNotifications, "true"]]
  HasSourcePrefix: !Not [!Equals [!Ref SourcePrefix, ""]]
  HasMirrorPrefix: !Not [!Equals [!Ref MirrorPrefix, ""]]
  HasSourceKey: !Not [!Equals [!Ref SourceKmsKeyArn, ""]]
  HasMirrorKey: !Not [!Equals [!Ref MirrorKmsKeyArn, ""]]
  HasCatalogs: !And [!Not [!Equals [!Ref SourceCatalog, ""]], !Not [!Equals [!Ref MirrorCatalog, ""]]]
  HasOperator: !Not [!Equals [!Ref OperatorArn, ""]]

Resources:
  # One role holds the grants of only about twenty buckets, so each subscription has its own.
  # Splitting at "//" lets a prefix be empty or end in a slash.
  Role:
    Type: AWS::IAM::Role
    Properties:
      Path: !Sub /lakemirror/${AWS::Region}/${StackName}${ParentStackName}/mirror/
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: sts:AssumeRole
            Principal:
              AWS:
                - !If [Nested, !Ref FunctionRoleArn, { Fn::ImportValue: !Sub "${StackName}-FunctionRoleArn" }]
                - !If [HasOperator, !Ref OperatorArn, !Ref AWS::NoValue]
      Policies:
        - PolicyName: mirror
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              # IfExists: S3 also asks for ListBucket, with no prefix, before it answers 404 and
              # not 403 for an absent key.
              - Sid: ListSource
                Effect: Allow
                Action: s3:ListBucket
                Resource: !Sub arn:${AWS::Partition}:s3:::${SourceBucket}
                Condition:
                  StringLikeIfExists:
                    s3:prefix: !If [HasSourcePrefix, !Join [/, !Split [//, !Sub "${SourcePrefix}/*"]], "*"]
              - Sid: ReadSource
                Effect: Allow
                Action: s3:GetObject
                Resource: !Join [/, !Split [//, !Sub "arn:${AWS::Partition}:s3:::${SourceBucket}/${SourcePrefix}/*"]]
              # Outweighs a generous bucket policy.
              - Sid: NeverWriteSource
                Effect: Deny
                Action: [s3:PutObject, s3:DeleteObject, s3:DeleteObjectVersion, s3:AbortMultipartUpload]
                Resource: !Join [/, !Split [//, !Sub "arn:${AWS::Partition}:s3:::${SourceBucket}/${SourcePrefix}/*"]]
              - Sid: ListMirror
                Effect: Allow
                Action: s3:ListBucket
                Resource: !Sub arn:${AWS::Partition}:s3:::${MirrorBucket}
                Condition:
                  StringLikeIfExists:
                    s3:prefix: !If [HasMirrorPrefix, !Join [/, !Split [//, !Sub "${MirrorPrefix}/*"]], "*"]
              - Sid: WriteMirror
                Effect: Allow
                Action: [s3:GetObject, s3:PutObject, s3:DeleteObject, s3:AbortMultipartUpload]
                Resource: !Join [/, !Split [//, !Sub "arn:${AWS::Partition}:s3:::${MirrorBucket}/${MirrorPrefix}/*"]]
              - !If
                - HasSourceKey
                - Sid: DecryptSource
                  Effect: Allow
                  Action: kms:Decrypt
                  Resource: !Split [",", !Ref SourceKmsKeyArn]
                  Condition: { StringLike: { kms:ViaService: !Sub "s3.*.${AWS::URLSuffix}" } }
                - !Ref AWS::NoValue
              - !If
                - HasMirrorKey
                - Sid: EncryptMirror
                  Effect: Allow
                  Action: [kms:Decrypt, kms:GenerateDataKey]
                  Resource: !Split [",", !Ref MirrorKmsKeyArn]
                  Condition: { StringLike: { kms:ViaService: !Sub "s3.*.${AWS::URLSuffix}" } }
                - !Ref AWS::NoValue
              # A catalog's account is its fourth part, or else this one. The last slashes give an
              # empty parameter enough parts.
              - !If
                - HasCatalogs
                - Sid: ReadSourceCatalog
                  Effect: Allow
                  Action: [glue:GetDatabase, glue:GetDatabases, glue:GetTable, glue:GetTables, glue:GetPartitions]
                  Resource:
                    - !Sub
                      - arn:${AWS::Partition}:glue:${Region}:${Account}:catalog
                      - Region: !Select [2, !Split [/, !Sub "${SourceCatalog}///"]]
                        Account: !Select [3, !Split [/, !Sub "${SourceCatalog}/${AWS::AccountId}//"]]
                    - !Sub
                      - arn:${AWS::Partition}:glue:${Region}:${Account}:database/*
                      - Region: !Select [2, !Split [/, !Sub "${SourceCatalog}///"]]
                        Account: !Select [3, !Split [/, !Sub "${SourceCatalog}/${AWS::AccountId}//"]]
                    - !Sub
                      - arn:${AWS::Partition}:glue:${Region}:${Account}:table/*
                      - Region: !Select [2, !Split [/, !Sub "${SourceCatalog}///"]]
                        Account: !Select [3, !Split [/, !Sub "${SourceCatalog}/${AWS::AccountId}//"]]
                - !Ref AWS::NoValue
              - !If
                - HasCatalogs
                - Sid: WriteMirrorCatalog
                  Effect: Allow
                  Action:
                    - glue:GetDatabase
                    - glue:GetDatabases
                    - glue:GetTable
                    - glue:GetTables
                    - glue:GetPartitions
                    - glue:CreateDatabase
                    - glue:UpdateDatabase
                    - glue:CreateTable
                    - glue:UpdateTable
                    - glue:DeleteTable
                    - glue:BatchCreatePartition
                    - glue:BatchUpdatePartition
                    - glue:DeletePartition
                  Resource:
                    - !Sub
                      - arn:${AWS::Partition}:glue:${Region}:${Account}:catalog
                      - Region: !Select [2, !Split [/, !Sub "${MirrorCatalog}///"]]
                        Account: !Select [3, !Split [/, !Sub "${MirrorCatalog}/${AWS::AccountId}//"]]
                    - !Sub
                      - arn:${AWS::Partition}:glue:${Region}:${Account}:database/${DatabasePrefix}*${DatabaseSuffix}
                      - Region: !Select [2, !Split [/, !Sub "${MirrorCatalog}///"]]
                        Account: !Select [3, !Split [/, !Sub "${MirrorCatalog}/${AWS::AccountId}//"]]
                    - !Sub
                      - arn:${AWS::Partition}:glue:${Region}:${Account}:table/${DatabasePrefix}*${DatabaseSuffix}/*
                      - Region: !Select [2, !Split [/, !Sub "${MirrorCatalog}///"]]
                        Account: !Select [3, !Split [/, !Sub "${MirrorCatalog}/${AWS::AccountId}//"]]
                - !Ref AWS::NoValue
              # The emulator takes a database's name for a table's. On AWS this grants nothing.
              - !If
                - HasCatalogs
                - Sid: MirrorDatabasesOnEmulator
                  Effect: Allow
                  Action: [glue:GetDatabase, glue:UpdateDatabase]
                  Resource: !Sub
                    - arn:${AWS::Partition}:glue:${Region}:${AWS::AccountId}:table/${DatabasePrefix}*${DatabaseSuffix}
                    - Region: !Select [2, !Split [/, !Sub "${MirrorCatalog}///"]]
                - !Ref AWS::NoValue

  NotificationRole:
    Type: AWS::IAM::Role
    Condition: SwitchesEventsOn
    Properties:
      Path: !Sub /lakemirror/${AWS::Region}/${StackName}${ParentStackName}/subscribe/
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: sts:AssumeRole
            Principal:
              AWS: !If [Nested, !Ref SubscribeRoleArn, { Fn::ImportValue: !Sub "${StackName}-SubscribeRoleArn" }]
      Policies:
        - PolicyName: notifications
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [s3:GetBucketNotification, s3:PutBucketNotification]
                Resource: !Sub arn:${AWS::Partition}:s3:::${SourceBucket}

  Subscription:
    Type: Custom::LakemirrorSubscription
    Properties:
      ServiceToken: !If [Nested, !Ref SubscribeFunctionArn, { Fn::ImportValue: !Sub "${StackName}-SubscribeFunctionArn" }]
      ServiceTimeout: "600"
      Source: !Sub s3://${SourceBucket}/${SourcePrefix}
      Mirror: !Sub s3://${MirrorBucket}/${MirrorPrefix}
      Scope: !Ref Scope
      Include: !Ref Include
      Exclude: !Ref Exclude
      Adopt: !Ref Adopt
      FollowRecreated: !Ref FollowRecreated
      RetainDays: !Ref RetainDays
      CleanBatchPartitions: !Ref CleanBatchPartitions
      DirectNotifications: !Ref DirectNotifications
      SourceCatalog: !Ref SourceCatalog
      MirrorCatalog: !Ref MirrorCatalog
      DatabasePrefix: !Ref DatabasePrefix
      DatabaseSuffix: !Ref DatabaseSuffix
      # Not GetAtt, which the emulator cannot answer while it updates a nested stack.
      Role: !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:role/lakemirror/${AWS::Region}/${StackName}${ParentStackName}/mirror/${Role}
      NotificationRole: !If
        - SwitchesEventsOn
        - !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:role/lakemirror/${AWS::Region}/${StackName}${ParentStackName}/subscribe/${NotificationRole}
        - ""

Outputs:
  SubscriptionId:
    Description: The subscription's name in metrics and in `lakemirror subscriptions`.
    Value: !Ref Subscription
  RoleArn:
    Description: The role to name in another account's bucket and key policies.
    Value: !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:role/lakemirror/${AWS::Region}/${StackName}${ParentStackName}/mirror/${Role}
