AWSTemplateFormatVersion: "2010-09-09"
Description: >-
  Forwards table events to a lakemirror stack in another account or region. Deploy it once in each
  account and region that holds source buckets.

Parameters:
  LakemirrorAccount:
    Type: String
    AllowedPattern: "[0-9]{12}"
    Description: The account of the lakemirror stack.
  LakemirrorRegion:
    Type: String
    AllowedPattern: "[a-z0-9-]+"
    Description: The region of the lakemirror stack.
  SourceBuckets:
    Type: CommaDelimitedList
    Description: The buckets whose events may leave. Their names, and 3 more for each, must fit in 1,440 characters.

Resources:
  Role:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: sts:AssumeRole
            Principal: { Service: events.amazonaws.com }
            Condition: { StringEquals: { aws:SourceAccount: !Ref AWS::AccountId } }
      Policies:
        - PolicyName: forward
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: events:PutEvents
                Resource: !Sub arn:${AWS::Partition}:events:${LakemirrorRegion}:${LakemirrorAccount}:event-bus/default

  # The keys are those of template.yaml's rules, which says why there are three.
  HudiRule:
    Type: AWS::Events::Rule
    Properties:
      EventPattern:
        source: [aws.s3]
        detail-type: [Object Created, Object Deleted]
        detail:
          bucket: { name: !Ref SourceBuckets }
          object:
            key:
              - wildcard: "*.hoodie/timeline/*"
              - wildcard: "*.hoodie/2*"
              - wildcard: "*/.commits_.archive.*"
              - suffix: .hoodie/hoodie.properties
              - suffix: .hoodie/hoodie.properties.backup
              - suffix: .hoodie/.index_defs/index.json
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
      Targets:
        - Id: lakemirror
          Arn: !Sub arn:${AWS::Partition}:events:${LakemirrorRegion}:${LakemirrorAccount}:event-bus/default
          RoleArn: !GetAtt Role.Arn

  PaimonSnapshotRule:
    Type: AWS::Events::Rule
    Properties:
      EventPattern:
        source: [aws.s3]
        detail-type: [Object Created, Object Deleted]
        detail:
          bucket: { name: !Ref SourceBuckets }
          object:
            key:
              - wildcard: "*snapshot/snapshot-*"
              - wildcard: "*changelog/changelog-*"
      Targets:
        - Id: lakemirror
          Arn: !Sub arn:${AWS::Partition}:events:${LakemirrorRegion}:${LakemirrorAccount}:event-bus/default
          RoleArn: !GetAtt Role.Arn

  PaimonSchemaAndTagRule:
    Type: AWS::Events::Rule
    Properties:
      EventPattern:
        source: [aws.s3]
        detail-type: [Object Created, Object Deleted]
        detail:
          bucket: { name: !Ref SourceBuckets }
          object:
            key:
              - wildcard: "*schema/schema-*"
              - wildcard: "*tag/tag-*"
      Targets:
        - Id: lakemirror
          Arn: !Sub arn:${AWS::Partition}:events:${LakemirrorRegion}:${LakemirrorAccount}:event-bus/default
          RoleArn: !GetAtt Role.Arn
